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

// Numbers a rank's operations, and knows where the rank is and whether it moves, for a thread that
// looks out for hangs. The thread that constructs it is the rank's own, and makes the entries.
class FlightRecorder {
 public:
  // Something that any thread does outside the steps, for as long as this object lives.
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

  // From here on an entry counts when the device reaches it, and not when the host makes it.
  void follow(std::unique_ptr<StreamCounter> device);

  void begin_step(int64_t step);
  void begin(const char* doing);

  // Enters an operation, which takes the next number in each of `sequences`.
  RecordedOp enter(const char* operation, std::span<const OpSequence> sequences);

  // Bracket whatever makes the host, or the device, wait for that operation.
  void begin_wait(const RecordedOp& call);
  void end_wait();

  // For the one thread that looks: whether the rank has moved in the `seconds` since the last call.
  bool has_moved(double seconds);
  FlightSnapshot snapshot();

  // On a GPU, in the job's first two steps: kernels are compiled and timed in those.
  bool is_warming_up();

  // `has_failed` is asked by the thread that looks.
  void watch_links(std::string group, std::function<bool()> has_failed);

  // The name of a group in which an operation has failed, if there is one.
  std::optional<std::string> failed_group();

 private:
  // The device passes an entry with the mark before it, and so a wait lasts until the next mark.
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
  std::deque<Entry> ahead_;  // of the device
  int64_t marks_passed_ = 0;
  FlightSnapshot reached_{.doing = doing_};
  std::list<Task*> tasks_;
  bool moved_ = false;
  std::optional<int64_t> first_step_;
  std::vector<std::pair<std::string, std::function<bool()>>> links_;
};

}  // namespace braid
