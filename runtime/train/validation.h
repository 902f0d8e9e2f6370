#pragma once

#include "parallel/mesh.h"
#include "runtime/config/config.h"
#include "runtime/data/batch_loader.h"
#include "runtime/data/datasets.h"
#include "runtime/monitor/records.h"

namespace braid {

// Returns this rank's share of the next batch's loss or, on all ranks alike, nothing to abort.
using EvaluateBatch = std::function<std::optional<at::Tensor>(BatchLoader&)>;

// The batches of an evaluation, which keep the first step's size.
BatchShape evaluation_shape(const Config& config, const Mesh& mesh,
                            const ReferenceLogProbs* reference = nullptr);

// The validation loop: the mean loss over the set's first samples or, for the next-token loss,
// their unmasked tokens. All ranks must call. Islands split the work, unless their weights differ:
// then each does all of it, and the loss is island 0's. `reference` is for preference pairs.
std::optional<EvalRecord> validate(const ValidationSet& set, const Config& config,
                                   const ReferenceLogProbs* reference, int64_t step,
                                   const Mesh& mesh, const EvaluateBatch& evaluate,
                                   bool islands_differ = false);

}  // namespace braid
