#pragma once

#include <condition_variable>
#include <deque>

#include "tests/simulated_gpu/device/task.h"

namespace simulated_gpu {

// A vector clock: for each queue, how many of its tasks happen before some point.
struct Clock {
  std::vector<uint64_t> counts;
  double milliseconds = 0;

  uint64_t operator[](size_t queue) const { return queue < counts.size() ? counts[queue] : 0; }
  void merge(const Clock& other);
};

// The device: one thread that runs the streams' tasks in an order that their clocks allow. Two
// tasks race if they touch the same bytes, one writes, and neither's clock includes the other; so a
// missing wait is found however they happen to run. As on a card the host gets well ahead: nothing
// runs until it waits, a queue is full, or some milliseconds have passed.
class Executor {
 public:
  using Tasks = std::shared_ptr<const std::vector<Task>>;

  size_t add_queue();

  // Queues a task, or a graph's tasks, after `clock` and after all that the host has seen finish.
  // Then `clock` includes them.
  void submit(size_t queue, Clock& clock, Tasks tasks, bool is_replay);

  // Either tells the host that all up to `clock` has happened.
  void wait_for(const Clock& clock);
  bool has_reached(const Clock& clock);

  // If the queue is full, blocks as a launch does.
  void wait_for_room(size_t queue);

  // A task that polls may now be able to finish.
  void wake();

 private:
  struct Entry {
    Tasks tasks;
    Clock clock;
    uint64_t replayed_at;  // by Memory::now(), or 0 if it is no replay
  };
  struct Record {
    Access access;
    uint64_t count;
    std::shared_ptr<const std::string> task;
  };
  struct Queue {
    std::deque<Entry> waiting;
    uint64_t done = 0;
    uint64_t polled_at = 0;      // by wakes_
    std::deque<Record> records;  // that some later task may not be ordered after
    std::deque<std::pair<uint64_t, std::function<void()>>> on_host_sync;
  };
  using Lock = std::unique_lock<std::mutex>;

  [[noreturn]] void work();
  bool run_front(Lock& lock, size_t queue);
  void check_and_record(size_t queue, const Entry& entry, const Task& task, const Accesses& all);
  void drop_old_records(size_t queue);
  bool is_done(const Clock& clock, size_t except = SIZE_MAX) const;
  void tell_host(const Clock& clock);
  void hurry();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_progressed_;
  std::deque<Queue> queues_;
  Clock host_;
  size_t waiting_ = 0;
  uint64_t wakes_ = 1;
  bool is_due_ = false;
};

Executor& executor();

}  // namespace simulated_gpu
