#pragma once

#include "parallel/mesh.h"
#include "runtime/config/config.h"
#include "runtime/data/batch_loader.h"
#include "runtime/monitor/records.h"

namespace braid {

BatchLoader make_loader(const Config& config, const Mesh& mesh);

using EvaluateBatch = std::function<at::Tensor(std::span<const Batch>)>;

// The mean loss over the first train.eval_batches global batches of `validation`, for a record of
// `step`. `evaluate` gives this rank's share of one or, on all ranks alike, an undefined tensor to
// give up. All ranks must call.
std::optional<EvalRecord> validate(const Samples& validation, const TrainConfig& config,
                                   int64_t step, const Mesh& mesh, BatchLoader& loader,
                                   const EvaluateBatch& evaluate);

}  // namespace braid
