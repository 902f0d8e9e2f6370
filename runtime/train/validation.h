#pragma once

#include "parallel/mesh.h"
#include "runtime/config/train_config.h"
#include "runtime/data/batch_loader.h"
#include "runtime/data/datasets.h"
#include "runtime/monitor/records.h"

namespace braid {

// Returns this rank's share of the next batch's loss or, on all ranks alike, nothing to abort.
using EvaluateBatch = std::function<std::optional<at::Tensor>(BatchLoader&)>;

// The validation loop: the mean loss over the unmasked tokens of the set's first samples. All ranks
// must call. Islands split the work, unless their weights differ: then each does all of it, and the
// loss is island 0's.
std::optional<EvalRecord> validate(const ValidationSet& set, const TrainConfig& train,
                                   int64_t sequence_length, int64_t step, const Mesh& mesh,
                                   const EvaluateBatch& evaluate, bool islands_differ = false);

}  // namespace braid
