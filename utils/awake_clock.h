#pragma once

#include <algorithm>
#include <chrono>

namespace braid {

// A monotonic clock in seconds that skips time spent suspended, so that a suspended job does not
// time out when it resumes. It must be read more often than `longest_gap`.
class AwakeClock {
 public:
  explicit AwakeClock(double longest_gap = 0.5) : longest_gap_(longest_gap) {}

  double now() {
    const auto time = std::chrono::steady_clock::now();
    seconds_ += std::min(std::chrono::duration<double>(time - last_).count(), longest_gap_);
    last_ = time;
    return seconds_;
  }

 private:
  double longest_gap_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  double seconds_ = 0;
};

}  // namespace braid
