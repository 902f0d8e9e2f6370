#pragma once

#include "runtime/config/config.h"
#include "runtime/engine.h"
#include "runtime/health/fault_injector.h"
#include "runtime/health/non_finite.h"
#include "runtime/health/replica_hash_check.h"
#include "runtime/health/straggler_detector.h"
#include "runtime/job/job.h"
#include "runtime/monitor/reporter.h"
#include "runtime/monitor/tracer.h"

namespace braid {

// All by which a rank of the trainer watches itself: the straggler detector, the hash check, the
// trace, the search for values that are not finite, and the drills. All ranks must call, in the
// order of the members here.
class HealthChecks {
 public:
  // `reporter` is null on all ranks but one.
  HealthChecks(const Config& config, const RankEnvironment& environment, const Job& job,
               Engine& engine, int64_t first_step, const RunHandle& run, Reporter* reporter);

  // Call after the engine's.
  void start_local_steps() { plan_checks(); }

  // `follows_skip` must be the same on all ranks.
  void begin_step(int64_t step, bool follows_skip);

  // Each runs `work` as that part of the step.
  void load(const std::function<void()>& work);
  void compute(const std::function<void()>& work);

  // Copies are hashed first, since the update overwrites most of them with their owner's.
  void update(const std::function<void()>& work);

  // Returns the meeting's seconds on this rank. It waits for the device.
  double sync(const std::function<void()>& work);

  // Returns the copies that differ. If there are any, call stop_for().
  std::vector<HashMismatch> end_step();
  [[noreturn]] void stop_for(const std::vector<HashMismatch>& mismatches);

  // On rank 0: the first that was found since the last step that was finite.
  const std::optional<NonFiniteSearch::Finding>& non_finite() const { return non_finite_; }

  // The same check, of what a checkpoint would hold now. It waits for the device.
  std::vector<HashMismatch> check_saved_state();

  // Once the step is recorded. Unless `drain`, a report is read a step late.
  void report(bool drain);

 private:
  void plan_checks();
  at::Tensor checked_form(const Parameter& parameter) const;
  void hook_layer_outputs();
  bool is_due(int64_t every) const;
  bool checks_hashes() const;
  void finish_report();

  const Config& config_;
  const Mesh& mesh_;
  Engine& engine_;
  Reporter* reporter_;
  double flops_per_step_;
  StragglerDetector detector_;
  std::unique_ptr<ReplicaHashCheck> hash_check_;
  std::unique_ptr<ReplicaHashCheck> saved_state_check_;
  Tracer tracer_;
  FaultInjector
      faults_;  // after the tracer, so that a delay lies within the activity that it delays
  std::optional<NonFiniteSearch> search_;
  std::optional<NonFiniteSearch::Finding> non_finite_;
  int64_t step_ = 0;
  DeviceEvent round_start_;
};

}  // namespace braid
