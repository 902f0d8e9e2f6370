#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <thread>

#include "utils/unique_fd.h"

// Time that the operating system keeps from this process.
namespace braid {

// How long the thread that made it has been ready to run without having a core.
class RunQueueClock {
 public:
  RunQueueClock();

  // Stays at zero on a kernel that does not count it.
  double seconds() const;

 private:
  UniqueFd statistics_;
};

// The same for all of the process's threads, added up. A transfer passes through several, and is
// held up by each. A reading opens a file for each thread, so take few.
class ProcessRunQueueClock {
 public:
  ProcessRunQueueClock() { take_seconds(); }

  // Since the call before.
  double take_seconds();

 private:
  std::map<std::string, double> by_thread_;
};

// Equal for processes that have the same CPU affinity on one machine, in whatever containers.
uint64_t cpu_set_key();

// Steal time: that for which a hypervisor ran something else on one of this machine's cores.
class StealClock {
 public:
  // `stat` is in the form of /proc/stat.
  explicit StealClock(std::filesystem::path stat = "/proc/stat");

  // How much of a delay that has just ended it can account for, by what any one core has lost since
  // the call before.
  double part_of(double delay_seconds);

 private:
  double take_seconds();

  std::filesystem::path stat_;
  std::map<std::string, double> by_core_;
  double unspent_ = 0;
};

// How long the whole process has stood still, as under SIGSTOP or in a frozen container: a thread
// sees how late its short sleeps end. Other clocks would take a pause within a wait for waiting.
class PauseClock {
 public:
  PauseClock();

  double seconds() const { return seconds_; }

  // The lateness that was steal time and no pause, since the call before.
  double take_stolen_seconds() { return stolen_seconds_.exchange(0); }

 private:
  void watch(const std::stop_token& stop);

  std::atomic<double> seconds_ = 0;
  std::atomic<double> stolen_seconds_ = 0;
  std::jthread thread_;
};

}  // namespace braid
