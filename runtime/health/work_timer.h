#pragma once

#include <deque>

#include "parallel/mesh.h"
#include "runtime/health/scheduler_clocks.h"
#include "runtime/health/timing.h"
#include "utils/device_event.h"

namespace braid {

// Times one rank's compute and data loading, less waits for other ranks and, on a CPU, run-queue
// delay. It only records events as work is queued; a GPU's are read a step later.
class WorkTimer final : private Watcher {
 public:
  struct Times {
    Elapsed elapsed;  // without the GPU's readings
    std::vector<Timing> steps;
  };

  // With `share_devices`, waits say nothing of the network and are not reported.
  WorkTimer(const Mesh& mesh, int prefill, bool share_devices);

  // Intervals do not nest.
  void start(bool loading);
  void stop();

  // Its compute is divided by `load`: the rank's tokens over an even share.
  void end_step(double load = 1);

  // Returns and clears the times read so far. `drain` first waits for the device and reads the
  // rest, counting intervals since the last end_step() as `open_steps` steps.
  Times take(bool drain, int64_t open_steps = 1);

 private:
  enum class State : uint8_t { outside, computing, at_experts, loading, waiting };

  // The rank's state from this event to the next.
  struct Mark {
    State state;
    Activity activity;  // of a wait, or of the experts
    DeviceEvent instant;
    double queued_seconds;
  };
  struct Step {
    std::vector<Mark> marks;
    double paused_before;  // seconds, since the step before
    double paused_within;
    int64_t count;
    bool starved;
    double load;
  };

  void enter(const Activity& activity) override;
  void leave(const Activity& activity) override;
  void mark(State state, const Activity& activity = {});
  void close_step(int64_t count, double load = 1);
  bool is_starved() const;
  void read_oldest_step();
  void spread_threads_queued();
  Timing timing_of(const Step& step) const;
  void add_intervals(std::span<const Mark> marks);

  at::Device device_;
  bool share_devices_;
  std::optional<RunQueueClock> queued_;  // on a CPU
  ProcessRunQueueClock threads_queued_;
  PauseClock paused_;
  double paused_at_last_end_ = 0;
  double paused_at_start_ = 0;
  std::vector<DeviceEvent> event_pool_;
  State interval_ = State::outside;
  std::vector<Mark> marks_;
  std::deque<Step> unread_;
  Times times_;
};

}  // namespace braid
