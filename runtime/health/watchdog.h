#pragma once

#include "parallel/comm/flight_recorder.h"
#include "runtime/health/heartbeat_store.h"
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

  // `store` is the attempt's, on a connection that nothing else uses. `flight_recorder` must
  // outlive it.
  Watchdog(Store store, FlightRecorder& recorder, Settings settings);

  // This rank cannot go on. It returns at once.
  void report(const Failure& failure);

 private:
  void watch(const std::stop_token& stop);
  bool beat_until_failure(const std::stop_token& stop);
  Failure agree_on_cause();
  std::optional<Failure> collect_dumps(const std::string& comm_error);
  Failure cause_without_store(const std::string& trouble, bool is_silent);
  void announce(const Failure& failure) const;
  std::optional<Failure> own_failure();
  void pause(double seconds);

  template <class Request>
  auto call_store(Request request);

  HeartbeatStore heartbeats_;
  FlightRecorder& recorder_;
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
