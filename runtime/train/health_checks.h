#pragma once

#include "runtime/config/batch_schedule.h"
#include "runtime/config/monitor_config.h"
#include "runtime/health/fault_injector.h"
#include "runtime/health/non_finite.h"
#include "runtime/health/straggler_detector.h"
#include "runtime/islands/islands.h"
#include "runtime/monitor/reporter.h"
#include "runtime/monitor/tracer.h"

namespace braid {

// The trainer's per-step hooks for the straggler detector, the replica hash check, the tracer, the
// search for NaNs and fault injection. All ranks must call, in the order of the members here.
class HealthChecks {
 public:
  struct Options {
    Interval steps;  // that this job is to take
    double flops_per_token;
    StragglerOptions stragglers;
  };

  HealthChecks(const HealthConfig& health, const MonitorConfig& monitor, Options options,
               Engine& engine, const Islands& islands, const RunHandle& run, Reporter& reporter);

  // Call when the set of replicated buffers has changed.
  void plan_hash_checks();

  // `follows_skip` must be the same on all ranks.
  void begin_step(int64_t step, bool follows_skip);

  // Each runs and times `work` as that part of the step.
  void load(const std::function<void()>& work);
  void compute(const std::function<void()>& work);

  // Hashes first, since the update's all-gather overwrites most replicas with their owner's.
  void update(const std::function<void()>& work);

  // Returns the replicas that differ. If there are any, call stop_for(). `tokens` are the global
  // batch's, and `load` is this replica's over an even share of them.
  std::vector<HashMismatch> end_step(int64_t tokens, double load);
  [[noreturn]] void stop_for(const std::vector<HashMismatch>& mismatches);

  // On rank 0: the first NaN or infinity traced since the last finite step.
  const std::optional<NonFiniteSearch::Finding>& non_finite() const { return non_finite_; }

  // The hash check of what a checkpoint would hold now. It waits for the device.
  std::vector<HashMismatch> check_saved_state();

  // The straggler report. Unless `drain`, it is read a step late, so that no rank waits.
  void report(bool drain);

 private:
  void hook_layer_outputs();
  bool is_due(int64_t every) const;
  bool checks_hashes() const;
  void finish_report();

  const HealthConfig& health_;
  const MonitorConfig& monitor_;
  Options options_;
  const Mesh& mesh_;
  Engine& engine_;
  const Islands& islands_;
  Reporter& reporter_;
  StragglerDetector detector_;
  std::unique_ptr<ReplicaHashCheck> hash_check_;
  std::unique_ptr<ReplicaHashCheck> saved_state_check_;
  Tracer tracer_;
  FaultInjector faults_;  // after the tracer, so that a trace shows an injected delay
  std::optional<NonFiniteSearch> search_;
  std::optional<NonFiniteSearch::Finding> non_finite_;
  int64_t step_ = 0;
  int64_t unreported_steps_ = 0;
  int64_t unreported_tokens_ = 0;
};

}  // namespace braid
