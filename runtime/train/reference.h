#pragma once

#include "runtime/data/reference_log_probs.h"
#include "runtime/sources/saved_model.h"
#include "runtime/train/provenance.h"

namespace braid {

// Names DPO's reference model: the one that the run, or the run that it goes on from, started with.
struct ReferenceModel {
  // For a run that starts now: from the checkpoint `parent`, or else as the config says. Only rank
  // 0's provenance is complete, and only its result is saved.
  static ReferenceModel of_new_run(const Config& config, const Provenance& provenance,
                                   const std::optional<std::filesystem::path>& parent);

  // Its weights, in the config's shape. They are `current`'s where the two cannot differ. All
  // ranks must call. Throws InputError if they are no longer to be found.
  SavedModel open(const Config& config, const Mesh& mesh, SavedModel current = {}) const;

  std::string id;                  // equal for equal log-probabilities
  Provenance::Weights pretrained;  // these three have absolute folders. With none, it was drawn
  Provenance::Weights checkpoint;
  Provenance::Weights adapter;
  int64_t seed = 0;
  bool is_base = false;  // it is the run's model with the adapters off
};

// DPO's reference as a checkpoint has it.
struct Reference {
  // Absent if the checkpoint is of another loss. Throws UnreadableFile.
  static std::optional<Reference> read(const Manifest& manifest, TensorReader& reader);

  // For a manifest's `state`, and for its shards. One rank `writes`.
  Json state() const;
  ShardedTensors tensors(bool writes) const;

  ReferenceModel model;
  ReferenceLogProbs log_probs;
  bool is_loaded = false;  // the job's weights are still the reference's
};

}  // namespace braid
