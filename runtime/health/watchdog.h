#pragma once

#include "parallel/journal.h"
#include "runtime/health/pulse_board.h"
#include "utils/awake_clock.h"
#include "utils/task_thread.h"

namespace braid {

// A rank's thread that keeps its heartbeat in the store. When no rank moves for the timeout, or one
// fails, the ranks' watchdogs call the roll, agree on one cause, and leave. No rank has a special
// part in that, so any may be the culprit.
class Watchdog {
 public:
  struct Settings {
    RankEnvironment environment;
    Topology topology;
    double timeout_seconds = 0;                    // 0: never
    std::function<void(const Failure&)> announce;  // on one rank of the job
    std::function<void(const Failure&)> leave;     // on each, and last
  };

  // `store` is the attempt's, on a connection that nothing else uses. `journal` must outlive it.
  Watchdog(Store store, Journal& journal, Settings settings);

  // This rank cannot go on. It returns at once.
  void report(const Failure& failure);

 private:
  void watch(const std::stop_token& stop);
  bool beat_until_trouble(const std::stop_token& stop);
  Failure settle();
  std::optional<Failure> call_the_roll(const std::string& lost_contact);
  Failure settle_without_store(const std::string& trouble, bool is_silent);
  void announce(const Failure& failure) const;
  std::optional<Failure> own_failure();
  void pause(double seconds);

  template <class Request>
  auto ask(Request request);

  PulseBoard board_;
  Journal& journal_;
  Settings settings_;
  double beat_seconds_;
  double stall_limit_ = 0;  // the timeout that is in force
  AwakeClock clock_;
  bool is_ending_ = false;
  std::mutex mutex_;
  std::condition_variable_any reported_;
  std::optional<Failure> own_failure_;
  TaskThread caller_;    // makes the calls that may never return
  std::jthread thread_;  // last, so that it ends before what it uses
};

}  // namespace braid
