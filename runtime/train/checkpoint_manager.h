#pragma once

#include "runtime/checkpoint/save_timer.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/job/job.h"
#include "runtime/monitor/reporter.h"
#include "runtime/snapshot/snapshotter.h"
#include "runtime/train/resume_source.h"

namespace braid {

// The trainer's side of checkpoints and snapshots: when to save, what goes in, and logging how it
// went. All ranks must construct it, and call the two saves and snapshot(), together.
class CheckpointManager {
 public:
  struct Options {
    std::string output;
    Json config;  // for the manifests
    int64_t last_step;
    std::optional<double> deadline;  // Unix time, by train.max_minutes
    double launch_time;
  };

  // It takes over the lease in `start`.
  CheckpointManager(const CheckpointConfig& config, Options options, const Job& job,
                    const FrozenWeights& frozen, const Islands& islands, InitialState& start,
                    const RunHandle& run, Reporter& reporter);

  // Call when the islands' state_to_save() has changed.
  void refresh_state();

  // Call once its log-probabilities are complete, before the first save.
  void keep(const Reference& reference);

  // Call in each step, so that the time limit allows for longer ones to come.
  void expect_batches(const BatchSchedule& batches, int64_t step);

  // Rank 0 alone looks: whether the run folder has been deleted.
  bool is_run_lost() const { return mesh_.rank() == 0 && run_.is_lost(); }

  // This rank's votes to save or stop. Call once in each step; it also logs finished saves.
  ControlVotes votes();

  // For between the batches of an evaluation: whether time is up, or any rank `has_error`. All
  // ranks must call, and they wait.
  bool must_stop(bool has_error);

  // If the run folder has been deleted, later saves go to a new one beside it, whose name it
  // returns. All ranks must call.
  std::optional<std::filesystem::path> rescue();

  // Call when training stops for a save. After a step that was not finite, nothing is pruned.
  SaveRequest save_request(const TrainingProgress& progress) const;

  void save_async(SaveRequest request);

  // Blocks, and returns on all ranks whether that step is on disk. It is not saved twice.
  bool save_now(const SaveRequest& request);

  // Call when the votes ask for one. It calls `request` only if the state is to be copied.
  void snapshot(const TrainingProgress& progress, const std::function<SaveRequest()>& request);

  // Waits for a save in the background, and reports it.
  void finish();

  // On rank 0: whether no save is under way.
  bool is_idle() const { return saver_.is_idle(); }

  // On rank 0: why the last failed save failed.
  const std::string& last_failure() const { return last_failure_; }

 private:
  void replace_state();
  void report_outcomes();
  bool wants_snapshot();
  ShardedTensors state() const { return joined(islands_.state_to_save(), constants_); }

  const CheckpointConfig& config_;
  Options options_;
  const Mesh& mesh_;
  const Islands& islands_;
  RunHandle run_;
  Reporter& reporter_;
  Json origin_;                                       // for a manifest's state
  std::optional<CheckpointLease> parent_checkpoint_;  // a restart needs it until the first save
  ShardedTensors
      constants_;  // the tokenizer, DPO's reference, and untrained tensors that no base has
  Saver saver_;
  SaveTimer timer_;
  std::optional<Snapshotter> snapshots_;
  int64_t last_requested_step_ = 0;
  std::string last_failure_;
};

}  // namespace braid
