#include "runtime/health/scheduling.h"

#include <fcntl.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>

namespace braid {

RunQueueClock::RunQueueClock()
    : statistics_(open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)) {}

double RunQueueClock::seconds() const {
  std::array<char, 80> text{};  // nanoseconds running, nanoseconds ready, turns
  if (pread(statistics_.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
  const char* const ready = std::strchr(text.data(), ' ');
  return ready == nullptr ? 0 : std::strtod(ready, nullptr) * 1e-9;
}

PauseClock::PauseClock() : thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void PauseClock::watch(const std::stop_token& stop) {
  constexpr std::chrono::duration<double> kSleep{0.02};
  constexpr double kShortestPause = 0.005;  // a timer can be a little late by itself
  const RunQueueClock queued;
  const auto now = [&] {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now().time_since_epoch();
    return time.count() - queued.seconds();
  };
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  for (double before = now(); !stop.stop_requested();) {
    sleeper.wait_for(lock, stop, kSleep, [] { return false; });
    const double after = now();
    const double late = after - std::exchange(before, after) - kSleep.count();
    if (late > kShortestPause) seconds_ += late;
  }
}

}  // namespace braid
