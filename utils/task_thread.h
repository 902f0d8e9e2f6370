#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

namespace braid {

// A single-thread FIFO executor. Its destructor waits for the running task, and drops the rest.
class TaskThread {
 public:
  TaskThread();

  // What the task throws comes out of the future.
  template <class Task>
  auto run(Task task) {
    std::packaged_task<std::invoke_result_t<Task>()> packaged(std::move(task));
    auto result = packaged.get_future();
    add(std::packaged_task<void()>(std::move(packaged)));
    return result;
  }

 private:
  void add(std::packaged_task<void()> task);
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::packaged_task<void()>> tasks_;
  std::jthread thread_;  // last, so that it ends before what it uses
};

}  // namespace braid
