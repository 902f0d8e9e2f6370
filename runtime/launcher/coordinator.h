#pragma once

#include <functional>

#include "runtime/launcher/roster.h"

namespace braid {

// Decides, from the nodes' reports, when a job starts, stops, restarts and ends, and what its cause
// of failure was. It reads no clock and starts no process.
class Coordinator {
 public:
  // `open_store` gives the port of a store, with no old keys, for that generation's ranks.
  Coordinator(const LaunchOptions& options, std::function<int(int64_t generation)> open_store);

  // The host's own report must have been heard before the first decision.
  NodeRoster& roster() { return roster_; }
  const Order& decide(double now);

 private:
  // The members' reports, taken together.
  struct Summary {
    Outcome outcome;
    bool is_running = false;
    int signal = 0;
    bool ends_at_once = false;
    std::string run;
  };

  void gather(double now);
  void start(int nodes);
  void oversee(double now);
  Summary summarise();
  void conclude(const Summary& summary, double now);
  void recover(const Failure& cause, const Summary& summary, int signal, double now);
  void give_up_stuck_nodes(const Summary& summary);
  int release_signalled_guests(const Summary& summary);
  void command(Order::Command command, double now);
  void end(Order::Farewell farewell);
  void tell(const std::string& text);

  const LaunchOptions& options_;
  std::function<int(int64_t)> open_store_;
  NodeRoster roster_;
  Order order_;
  double since_ = 0;  // the last command
  std::optional<double> first_failure_time_;
  bool has_told_of_waiting_ = false;
  bool is_training_ = false;
  bool is_growing_ = false;
  ptrdiff_t most_nodes_that_fitted_ = 0;
  int restarts_in_a_row_ = 0;  // with no newer checkpoint between them
  int64_t last_checkpoint_ = 0;
};

}  // namespace braid
