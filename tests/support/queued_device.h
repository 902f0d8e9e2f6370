#pragma once

#include "parallel/comm/flight_recorder.h"

namespace braid::test {

// A FlightRecorder on a device that runs its queued work only when told, like a GPU far behind its
// host.
class QueuedDevice {
 public:
  QueuedDevice() { recorder_.follow(std::make_unique<Counter>(reached_)); }

  FlightRecorder& flight_recorder() { return recorder_; }

  // Three marks: the step's start, a forward pass, and an all-reduce that the stream waits for.
  void queue_step(int64_t step, const OpSequence& sequence) {
    recorder_.begin_step(step);
    recorder_.begin("in a forward pass");
    recorder_.begin_wait(recorder_.enter("all_reduce", {&sequence, 1}));
    recorder_.end_wait();
  }

  void run(int marks) { reached_ += marks; }

 private:
  struct Counter final : StreamCounter {
    explicit Counter(const int64_t& reached) : count(reached) {}
    void advance() override {}
    int64_t reached() const override { return count; }

    const int64_t& count;
  };

  int64_t reached_ = 0;
  FlightRecorder recorder_;
};

}  // namespace braid::test
