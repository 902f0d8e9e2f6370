#pragma once

#include <atomic>

#include "runtime/launch/rank_note.h"
#include "runtime/launcher/recipe.h"
#include "runtime/launcher/relay.h"
#include "runtime/launcher/run_tracker.h"

namespace braid {

// A node's ranks of one generation. When it goes, so do they and all that they have started.
class Ranks {
 public:
  // What they have told of themselves, in this generation or an earlier one.
  struct Known {
    bool is_training = false;
    double timeout_seconds = 0;
    RunTracker run;
    std::atomic<bool> has_lost_result = false;  // which a log file did not take
  };

  // Starts them. `site` and `known` must outlive it.
  Ranks(const Site& site, const Order& order, int place, Known& known);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  // Call often. The times are on one clock, in seconds.
  void poll(double now);
  bool are_running() const;
  bool have_begun() const;  // to train, and so have something to save
  const Outcome& outcome() const { return outcome_; }

  // Passes a signal on, and leaves them --shutdown-timeout to act on it. Only the first counts.
  void stop(int signal, double now);

  // After a failure. Those of `braid train` have nothing to finish, and are killed at once.
  void halt(double now);
  void kill();

  // The terminal's Ctrl-Z reaches only the launcher, since each rank has a session of its own.
  void suspend_with_launcher();

 private:
  struct Rank {
    int number = 0;  // in the job
    int local = 0;
    std::optional<Worker> worker;
    pid_t pid = 0;
    std::optional<RankNote> note;
    std::optional<Ending> ending;
    double last_seen_awake = -1;
    bool is_over = false;
  };

  void note_kernel_kills(double now);
  void await_stop(double now);
  void enforce_deadline(double now);
  void read_note(Rank& rank);
  void check_awake(Rank& rank, double now);
  void judge(const Rank& rank, Ending ending);
  Failure failure_of(const Rank& rank, Ending ending, const std::optional<Failure>& report);
  void blame(const Rank& rank, Failure::Kind kind, const std::string& what);
  void send(int signal);
  void signal_all(int signal);

  const Site& site_;
  Order order_;
  Known& known_;
  int64_t kernel_kills_;
  std::optional<double> recent_kernel_kill_;
  Relay relay_;
  std::deque<Rank> ranks_;
  Outcome outcome_;
  std::set<int> sent_;
  std::optional<double> deadline_;
  bool is_halting_ = false;
  std::string told_run_;
};

}  // namespace braid
