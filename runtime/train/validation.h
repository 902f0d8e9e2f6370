#pragma once

#include "parallel/mesh.h"
#include "runtime/config/config.h"
#include "runtime/data/batch_loader.h"
#include "runtime/data/datasets.h"
#include "runtime/monitor/records.h"

namespace braid {

BatchLoader make_loader(const Config& config, const Mesh& mesh, SampleOrder order, Interval places,
                        std::vector<int64_t> skipped = {});

// Gives this rank's share of the loss of the loader's next batch or, on all ranks alike, nothing to
// give up.
using EvaluateBatch = std::function<std::optional<at::Tensor>(BatchLoader&)>;

// The mean loss over the unmasked tokens of the set's first samples, for a record of `step`. All
// ranks must call. Islands share the work, unless their weights differ: then each does all of it,
// and the loss is the first one's.
std::optional<EvalRecord> validate(const ValidationSet& set, const Config& config, int64_t step,
                                   const Mesh& mesh, const EvaluateBatch& evaluate,
                                   bool islands_differ = false);

}  // namespace braid
