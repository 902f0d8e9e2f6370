#include "runtime/health/scheduler_clocks.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "utils/hash.h"
#include "utils/host.h"

namespace braid {
namespace {

UniqueFd open_schedstat(const std::filesystem::path& thread) {
  return UniqueFd(open((thread / "schedstat").c_str(), O_RDONLY | O_CLOEXEC));
}

double run_queue_seconds(const UniqueFd& schedstat) {
  std::array<char, 80> text{};  // ns running, ns runnable, timeslices
  if (pread(schedstat.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
  const char* const ready = std::strchr(text.data(), ' ');
  return ready == nullptr ? 0 : std::strtod(ready, nullptr) * 1e-9;
}

// The unit of /proc/stat.
double tick_seconds() { return 1 / static_cast<double>(sysconf(_SC_CLK_TCK)); }

}  // namespace

RunQueueClock::RunQueueClock() : statistics_(open_schedstat("/proc/thread-self")) {}

double RunQueueClock::seconds() const { return run_queue_seconds(statistics_); }

double ProcessRunQueueClock::take_seconds() {
  std::map<std::string, double> before = std::exchange(by_thread_, {});
  double seconds = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator thread("/proc/self/task", error), end; thread != end;
       thread.increment(error)) {
    const double now = by_thread_[thread->path()] =
        run_queue_seconds(open_schedstat(thread->path()));
    seconds += std::max(now - before[thread->path()], 0.0);  // the thread may have just exited
  }
  return seconds;
}

uint64_t cpu_set_key() {
  std::string machine;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> machine)) machine = host_name();
  uint64_t key = named_key(0, machine);
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return key;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores)) key = random_bits(key, core);
  }
  return key;
}

StealClock::StealClock(std::filesystem::path stat) : stat_(std::move(stat)) { take_seconds(); }

// The kernel counts in ticks, so up to one carries over to the next delay.
double StealClock::part_of(double delay_seconds) {
  const double stolen = unspent_ + take_seconds();
  const double part = std::min(stolen, delay_seconds);
  unspent_ = std::min(stolen - part, tick_seconds());
  return part;
}

double StealClock::take_seconds() {
  constexpr int kStealColumn = 8;
  std::ifstream file(stat_);
  double most = 0;
  for (std::string line; std::getline(file, line) && line.starts_with("cpu");) {
    std::istringstream fields(line);
    std::string core;
    fields >> core;
    double ticks = 0;
    for (int column = 1; column <= kStealColumn; ++column) fields >> ticks;
    if (fields && core != "cpu")
      most = std::max(most, ticks - std::exchange(by_core_[core], ticks));
  }
  return most * tick_seconds();
}

PauseClock::PauseClock() : thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void PauseClock::watch(const std::stop_token& stop) {
  // The part of a pause that overlaps a sleep is missed, so after a short pause, sleep in shorter
  // intervals for a while.
  constexpr double kLongSleep = 0.017;
  constexpr double kShortSleep = 0.002;
  constexpr double kAlertSeconds = 0.5;
  constexpr double kShortestPause = 0.004;  // below this is timer jitter
  const RunQueueClock queued;
  StealClock steal;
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
    const double stolen = steal.part_of(late);
    stolen_seconds_ += stolen;
    if (late - stolen < kShortestPause) continue;
    seconds_ += late - stolen;
    if (late < 2 * kLongSleep) alert_until = after + kAlertSeconds;
  }
}

}  // namespace braid
