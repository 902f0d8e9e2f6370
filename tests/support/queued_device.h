#pragma once

#include "parallel/journal.h"

namespace braid::test {

// A rank's journal behind a device that does its queued work only when told, as a GPU that is far
// behind its host.
class QueuedDevice {
 public:
  QueuedDevice() { journal_.follow(std::make_unique<Counter>(reached_)); }

  Journal& journal() { return journal_; }

  // Three marks: the step's start, a forward pass, and an all-reduce that the stream waits for.
  void queue_step(int64_t step, const Lane& lane) {
    journal_.begin_step(step);
    journal_.begin("in a forward pass");
    journal_.begin_wait(journal_.enter("all_reduce", {&lane, 1}));
    journal_.end_wait();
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
  Journal journal_;
};

}  // namespace braid::test
