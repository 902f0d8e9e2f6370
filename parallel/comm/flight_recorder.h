#pragma once

#include <ctime>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <span>

#include "kernels/stream_counter.h"
#include "parallel/comm/flight_snapshot.h"

namespace braid {

// Like PyTorch's NCCL flight recorder: numbers a rank's operations and tracks its progress, for the
// watchdog to diagnose hangs. Only the constructing thread, the rank's own, makes entries.
class FlightRecorder {
 public:
  // Scoped work outside the steps, on any thread.
  class Task {
   public:
    enum class Kind : uint8_t {
      background,  // may take any time, and makes progress whenever its thread runs
      waiting,     // for other ranks, outside any operation
    };

    Task(FlightRecorder& recorder, std::string doing, Kind kind = Kind::background);
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task();

   private:
    friend class FlightRecorder;

    FlightRecorder& recorder_;
    std::string doing_;
    Kind kind_;
    clockid_t thread_;
    int64_t run_nanoseconds_ = 0;
    double stall_seconds_ = 0;
  };

  FlightRecorder();

  // From now on an entry counts when the device reaches it, not when the host makes it.
  void follow(std::unique_ptr<StreamCounter> device);

  void begin_step(int64_t step);
  void begin(const char* doing);

  // Records an operation under the next number of each of `sequences`.
  RecordedOp enter(const char* operation, std::span<const OpSequence> sequences);

  // Call around whatever makes the host or the device wait for `call`.
  void begin_wait(const RecordedOp& call);
  void end_wait();

  // For the watchdog thread: whether the rank has progressed in the `seconds` since the last call.
  bool has_moved(double seconds);
  FlightSnapshot snapshot();

  // True in a GPU job's first two steps, in which kernels are compiled and autotuned.
  bool is_warming_up();

  // The watchdog thread calls `has_failed`.
  void watch_links(std::string group, std::function<bool()> has_failed);

  // The name of a group in which an operation has failed, if there is one.
  std::optional<std::string> failed_group();

 private:
  // A mark advances the device's counter. A wait lasts from the mark before it to the next mark.
  struct Entry {
    enum class Kind : uint8_t { mark, wait };

    Kind kind;
    RecordedOp call;  // that a mark enters, or that is waited for
    int64_t step = 0;
    const char* doing = nullptr;
  };

  void mark(RecordedOp call = {});
  void catch_up();
  const Task* own_task() const;

  const clockid_t own_thread_;
  int64_t step_ = 0;
  const char* doing_ = "starting";
  std::map<OpSequence, int64_t> numbered_;

  std::mutex mutex_;
  std::unique_ptr<StreamCounter> device_;
  std::deque<Entry> ahead_;  // not yet reached by the device
  int64_t marks_passed_ = 0;
  FlightSnapshot reached_{.doing = doing_};
  std::list<Task*> tasks_;
  bool moved_ = false;
  std::optional<int64_t> first_step_;
  std::vector<std::pair<std::string, std::function<bool()>>> links_;
};

}  // namespace braid
