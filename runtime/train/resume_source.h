#pragma once

#include "runtime/checkpoint/resume_info.h"
#include "runtime/checkpoint/training_progress.h"
#include "runtime/islands/islands.h"
#include "runtime/job/rank_setup.h"
#include "runtime/sources/model_source.h"
#include "runtime/train/provenance.h"

namespace braid {

// Where a job takes up.
struct InitialState {
  TrainingProgress progress;
  Tokenizer tokenizer;  // on rank 0
  std::optional<ResumeInfo> resume_info;
  bool has_weights = false;  // or else they are drawn from the seed
  Provenance provenance;
  std::vector<double> losses;  // of the checkpoint's last steps, if it goes on from them
  std::optional<CheckpointLease>
      parent_checkpoint;  // on rank 0: of the checkpoint that a new branch has read
};

// What a job starts from: the run's own checkpoints; or else checkpoint.from, for the parts that
// checkpoint.restore names; and for weights that neither gives, model.pretrained or the seed.
class ResumeSource {
 public:
  // Rank 0 looks, and throws InputError for what it can tell will not do without loading it.
  explicit ResumeSource(const RankSetup& setup);

  // Rank 0 looks again, since only under the run's lock is that certain, and tells all ranks. They
  // compare their data too. They must all call this first, and the two loads together.
  void broadcast(const Mesh& mesh);

  bool has_weights() const { return has_saved_weights() || setup_.config.model.pretrained; }

  using Warn = std::function<void(const SkippedCheckpoint&)>;

  // All the state for training, into an engine that drew its weights only if there are none here.
  InitialState load(const Mesh& mesh, Engine& engine, Islands& islands, const Warn& warn);

  struct LoadedWeights {
    std::string folder;
    int64_t step;
    std::vector<Change> changes;  // of a checkpoint's config
    std::optional<std::string> caveat;
  };

  // Only the weights, which it must have.
  LoadedWeights load_weights(const Mesh& mesh, const ShardedTensors& weights, const Warn& warn);

 private:
  bool is_own() const { return !own_.folders.empty(); }
  const ModelSource& checkpoints() const { return is_own() ? own_ : branch_; }
  bool restores(StatePart part) const;
  bool has_saved_weights() const { return restores(StatePart::weights); }
  ModelSource pretrained() const;
  SavedModel grown(const SavedModel& saved) const;
  void find_checkpoints();
  void check_before_loading() const;
  void release_leases();
  void check_fit(const SavedModel& saved) const;
  void restore_progress(const SavedModel& saved, const TrainingProgress& saved_progress,
                        TrainingProgress& progress) const;
  void restore(const SavedModel& saved, Engine& engine, Islands& islands,
               InitialState& start) const;
  Tokenizer choose_tokenizer(const SavedModel* weights) const;

  const RankSetup& setup_;
  ModelSource own_;
  ModelSource branch_;
};

}  // namespace braid
