#pragma once

#include <atomic>
#include <thread>

#include "runtime/serve/batcher.h"

namespace braid::test {

// A batcher's clock that moves only when it is told to. The batcher sleeps for the time that is
// left, by the real clock, and then reads this one again.
class ManualClock {
 public:
  static constexpr std::chrono::microseconds kMaxWait{500};

  BatchLimits limits(size_t batch_size, size_t queue_size = 1024) {
    return {batch_size, kMaxWait, queue_size, [this] {
              const auto now = BatchLimits::Clock::time_point() + elapsed_.load();
              ++readings_;
              return now;
            }};
  }

  void advance(std::chrono::microseconds time) { elapsed_ = elapsed_.load() + time; }

  // Returns once a batcher that holds requests has seen the present time, and chosen to wait on.
  void let_it_look() const {
    for (const int goal = readings_ + 3; readings_ < goal;) std::this_thread::yield();
  }

 private:
  std::atomic<std::chrono::microseconds> elapsed_;
  std::atomic<int> readings_ = 0;
};

template <class Result>
bool is_ready(const std::future<Result>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace braid::test
