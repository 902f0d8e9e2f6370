#pragma once

#include <functional>

#include "runtime/launcher/membership.h"

namespace braid {

// The elastic job's state machine, on node 0: from the nodes' reports it decides when to start,
// stop, restart and exit, and picks the root cause. It reads no clock and starts no process.
class Coordinator {
 public:
  // `open_store` returns the port of a fresh store for that generation's ranks.
  Coordinator(const LaunchOptions& options, std::function<int(int64_t generation)> open_store);

  // Must have the host's own report before the first decide().
  Membership& membership() { return membership_; }
  const RdzvState& decide(double now);

 private:
  // The members' reports, taken together.
  struct Summary {
    GroupResult outcome;
    bool is_running = false;
    int signal = 0;
    bool ends_at_once = false;
    std::string run;
  };

  void await_nodes(double now);
  void start(int nodes);
  void monitor(double now);
  Summary summarise();
  void end_generation(const Summary& summary, double now);
  void recover(const Failure& cause, const Summary& summary, int signal, double now);
  void give_up_stuck_nodes(const Summary& summary);
  int dismiss_signalled_clients(const Summary& summary);
  void command(RdzvState::Command command, double now);
  void end(RdzvState::Exit farewell);
  void announce(const std::string& text);

  const LaunchOptions& options_;
  std::function<int(int64_t)> open_store_;
  Membership membership_;
  RdzvState state_;
  double since_ = 0;  // when the last command was given
  std::optional<double> first_failure_time_;
  bool wait_notice_shown_ = false;
  bool is_training_ = false;
  bool is_growing_ = false;
  ptrdiff_t most_nodes_that_fitted_ = 0;
  int restarts_in_a_row_ = 0;  // with no newer checkpoint between them
  int64_t last_checkpoint_ = 0;
};

}  // namespace braid
