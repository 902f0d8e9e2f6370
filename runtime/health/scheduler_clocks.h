#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <thread>

#include "utils/unique_fd.h"

// Clocks for time lost to the OS: run-queue delay, steal time and pauses.
namespace braid {

// The constructing thread's run-queue delay (runnable, but without a core), from schedstat.
class RunQueueClock {
 public:
  RunQueueClock();

  // Stays at zero on a kernel that does not count it.
  double seconds() const;

 private:
  UniqueFd statistics_;
};

// Run-queue delay summed over the process's threads, since a transfer passes through several. A
// reading opens a file per thread, so read rarely.
class ProcessRunQueueClock {
 public:
  ProcessRunQueueClock() { take_seconds(); }

  // Since the last call.
  double take_seconds();

 private:
  std::map<std::string, double> by_thread_;
};

// Equal for processes that have the same CPU affinity on one machine, in whatever containers.
uint64_t cpu_set_key();

// Steal time, in which a hypervisor ran something else on one of this machine's cores.
class StealClock {
 public:
  // `stat` is in the form of /proc/stat.
  explicit StealClock(std::filesystem::path stat = "/proc/stat");

  // How much of a delay that just ended is explained by the worst core's steal since the last call.
  double part_of(double delay_seconds);

 private:
  double take_seconds();

  std::filesystem::path stat_;
  std::map<std::string, double> by_core_;
  double unspent_ = 0;
};

// Time for which the whole process was paused (SIGSTOP, a frozen container), measured by a thread's
// late wake-ups. Other clocks would count a pause inside a wait as waiting.
class PauseClock {
 public:
  PauseClock();

  double seconds() const { return seconds_; }

  // Lateness due to steal time, not to a pause, since the last call.
  double take_stolen_seconds() { return stolen_seconds_.exchange(0); }

 private:
  void watch(const std::stop_token& stop);

  std::atomic<double> seconds_ = 0;
  std::atomic<double> stolen_seconds_ = 0;
  std::jthread thread_;
};

}  // namespace braid
