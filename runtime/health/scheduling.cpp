#include "runtime/health/scheduling.h"

#include <fcntl.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include "utils/host.h"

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
  // The part of a pause that lies within a sleep is not seen, so for a while after a short pause
  // the sleeps are short too.
  constexpr double kLongSleep = 0.017;
  constexpr double kShortSleep = 0.002;
  constexpr double kAlertSeconds = 0.5;
  constexpr double kShortestPause = 0.004;  // a timer can be a little late by itself
  const RunQueueClock queued;
  const auto now = [&] { return steady_seconds() - queued.seconds(); };
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  double alert_until = 0;
  for (double before = now(); !stop.stop_requested();) {
    const double sleep = before < alert_until ? kShortSleep : kLongSleep;
    sleeper.wait_for(lock, stop, std::chrono::duration<double>(sleep), [] { return false; });
    const double after = now();
    const double late = after - std::exchange(before, after) - sleep;
    if (late < kShortestPause) continue;
    seconds_ += late;
    if (late < 2 * kLongSleep) alert_until = after + kAlertSeconds;
  }
}

}  // namespace braid
