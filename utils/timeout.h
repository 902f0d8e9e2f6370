#pragma once

#include <future>
#include <thread>

namespace braid {

// Runs `task` on a detached thread, and stops waiting after `seconds`, so the task must own what it
// uses. For calls to a file system that may hang.
template <class Task>
auto run_with_timeout(double seconds, Task task) {
  std::packaged_task<std::invoke_result_t<Task>()> packaged(std::move(task));
  auto result = packaged.get_future();
  std::thread(std::move(packaged)).detach();
  const bool has_ended =
      result.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready;
  return has_ended ? std::move(result) : decltype(result)();  // not valid() after a timeout
}

}  // namespace braid
