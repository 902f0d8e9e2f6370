#pragma once

#include <csignal>
#include <string>
#include <vector>

namespace braid {

struct LaunchPlan {
  std::vector<std::string> command;  // "${local_rank}" in a word becomes the rank's number
  int ranks = 1;
  std::string store_host;
  int store_port = 0;
};

// Starts the ranks of one machine, with torchrun's variables, and sees them to their end.
class Supervisor {
 public:
  // Blocks the signals that it will wait for. Construct it before any thread is started, or that
  // thread would take them.
  Supervisor();

  // If a rank fails, ends the others and prints the first cause. A signal to this process is passed
  // on. Returns the exit status: 0, the cause's if that is kExitBadInput or kExitRunAgain, 128 +
  // the signal, or kExitFailed.
  int run(const LaunchPlan& plan) const;

 private:
  sigset_t signals_{};
};

}  // namespace braid
