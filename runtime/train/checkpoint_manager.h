#pragma once

#include "runtime/checkpoint/save_timer.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/monitor/reporter.h"
#include "runtime/train/resume_source.h"

namespace braid {

// The trainer's side of checkpoints: when to save, what goes in, and telling how it went. All
// ranks must construct it, and call the two saves, together.
class CheckpointManager {
 public:
  // `reporter` is null on all ranks but one. It takes over the start's lease.
  CheckpointManager(const RankSetup& setup, const Mesh& mesh, c10d::Store& store, Engine& engine,
                    InitialState& start, const RunHandle& run, Reporter* reporter);

  // Call after the engine's.
  void start_local_steps(Engine& engine);

  // This rank's wishes. Call once in each step; it also reports the saves that have ended.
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

  // Unless that step is saved already. All ranks learn whether it is now.
  bool save_now(const SaveRequest& request);

  // Waits for a save in the background, and reports it.
  void finish();

  // On the reporter's rank: whether no save is under way.
  bool is_idle() const { return saver_.is_idle(); }

  // On the reporter's rank: why the last save to fail did.
  const std::string& last_failure() const { return last_failure_; }

 private:
  void report_outcomes();

  const Config& config_;
  const Mesh& mesh_;
  Reporter* reporter_;
  Json config_json_;
  Json provenance_;
  std::optional<CheckpointLease>
      parent_checkpoint_;  // which a restart would need, until the run has saved
  ShardedTensors tokenizer_;
  Saver saver_;
  SaveTimer timer_;
  int64_t last_requested_step_ = 0;
  std::string last_failure_;
};

}  // namespace braid
