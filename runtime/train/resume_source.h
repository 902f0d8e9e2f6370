#pragma once

#include "runtime/checkpoint/resume_info.h"
#include "runtime/checkpoint/training_progress.h"
#include "runtime/islands/islands.h"
#include "runtime/job/rank_setup.h"
#include "runtime/snapshot/protocol.h"
#include "runtime/sources/base_model.h"
#include "runtime/sources/model_source.h"
#include "runtime/train/reference.h"

namespace braid {

// What a job has loaded besides the engine's state.
struct InitialState {
  TrainingProgress progress;
  Tokenizer tokenizer;  // on rank 0
  std::optional<ResumeInfo> resume_info;
  bool has_weights = false;  // or else they are drawn from the seed
  Provenance provenance;
  std::vector<double> losses;  // of the checkpoint's last steps, if the curve continues
  std::optional<CheckpointLease> parent_checkpoint;  // on rank 0, in a new branch
  std::optional<Reference> reference;                // under DPO
  SnapshotId snapshot;                               // that it is from, if any

  // Checkpoints name the base, if there is one, and hold the frozen weights that are not its.
  std::optional<BaseModel> base;
  std::set<std::string> in_base;
  ShardedTensors carried;                       // this rank's, unless they are left to the base
  std::vector<std::string> imported_untrained;  // their modules, in the job that imports them
};

// Finds and loads what a job resumes from: the run's own snapshots or checkpoints; or else the
// parts of checkpoint.from that checkpoint.restore names. Other weights are model.pretrained's, or
// drawn.
class ResumeSource {
 public:
  // Rank 0 finds the checkpoints, and throws InputError for any mismatch that it can see early.
  explicit ResumeSource(const RankSetup& setup);

  // Rank 0 looks again, now under the run's lock, and broadcasts its list; the ranks also compare
  // their data. All ranks must call this, and then one of the two loads.
  void broadcast(const Mesh& mesh);

  // After broadcast(): they come before the checkpoints.
  void add_snapshots(std::deque<SnapshotSource> sources) { snapshots_ = std::move(sources); }

  bool has_weights() const { return has_saved_weights() || setup_.config.model.pretrained; }

  // Loads the full training state. The engine must have drawn weights only if !has_weights().
  // Absent if a snapshot was damaged, and has spoilt the engine: call again with a new one.
  std::optional<InitialState> load(const Mesh& mesh, Engine& engine, Islands& islands,
                                   const WarnOfSkip& warn);

  struct LoadedWeights {
    SavedModel saved;                    // with all of the job's parameters
    std::vector<Change> changes;         // of a checkpoint's config
    std::optional<Reference> reference;  // under DPO
  };

  // Loads only the weights, for evaluation. Requires has_weights().
  LoadedWeights load_weights(const Mesh& mesh, const FrozenWeights& weights,
                             const WarnOfSkip& warn);

 private:
  bool is_own() const { return !own_.folders.empty() || !snapshots_.empty(); }
  const ModelSource& checkpoints() const { return is_own() ? own_ : branch_; }
  bool restores(StatePart part) const;
  bool has_saved_weights() const { return restores(StatePart::weights); }
  ModelSource pretrained() const;
  BasePlace base_place() const { return base_place_of(setup_.config); }
  std::optional<Reference> inherited_reference(const SavedModel& saved, TensorReader& reader) const;
  Reference new_reference(const InitialState& start) const;
  SavedModel resized(const SavedModel& saved) const;
  SavedModel fitted(const SavedModel& saved) const;
  void import_pretrained(const Mesh& mesh, Engine& engine, InitialState& start,
                         const WarnOfSkip& warn) const;
  void find_checkpoints();
  void check_before_loading() const;
  void release_leases();
  bool load_snapshot(const Mesh& mesh, Engine& engine, Islands& islands, InitialState& start,
                     const WarnOfSkip& warn);
  void load_from_disk(const Mesh& mesh, Engine& engine, Islands& islands, InitialState& start,
                      const WarnOfSkip& warn);
  void check_fit(const SavedModel& saved) const;
  void restore_progress(const SavedModel& saved, const TrainingProgress& saved_progress,
                        TrainingProgress& progress) const;
  void restore(const SavedModel& saved, Engine& engine, Islands& islands,
               InitialState& start) const;
  Tokenizer choose_tokenizer(const SavedModel* weights) const;

  const RankSetup& setup_;
  ModelSource own_;
  ModelSource branch_;
  std::deque<SnapshotSource> snapshots_;
  std::vector<std::string> skipped_;  // why each damaged one was
};

}  // namespace braid
