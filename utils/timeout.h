#pragma once

#include <future>
#include <thread>

namespace braid {

// Runs `task` on a thread that is left behind if it takes longer than `seconds`, so the task must
// own what it uses. It is for calls to a file system that may be the very thing that hangs.
template <class Task>
auto run_with_timeout(double seconds, Task task) {
  std::packaged_task<std::invoke_result_t<Task>()> packaged(std::move(task));
  auto result = packaged.get_future();
  std::thread(std::move(packaged)).detach();
  const bool has_ended =
      result.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready;
  return has_ended ? std::move(result) : decltype(result)();  // not valid() if it was left behind
}

}  // namespace braid
