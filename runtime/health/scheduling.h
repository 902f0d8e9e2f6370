#pragma once

#include <atomic>
#include <thread>

#include "utils/descriptor.h"

// Time that the operating system keeps from this process.
namespace braid {

// How long the thread that made it has been ready to run without having a core.
class RunQueueClock {
 public:
  RunQueueClock();

  // Stays at zero on a kernel that does not count it.
  double seconds() const;

 private:
  Descriptor statistics_;
};

// How long the whole process has stood still, as under SIGSTOP or in a frozen container: a thread
// sees how late its short sleeps end. Other clocks would take a pause within a wait for waiting.
class PauseClock {
 public:
  PauseClock();

  double seconds() const { return seconds_; }

 private:
  void watch(const std::stop_token& stop);

  std::atomic<double> seconds_ = 0;
  std::jthread thread_;
};

}  // namespace braid
