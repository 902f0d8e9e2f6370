#pragma once

#include "runtime/data/batch_loader.h"
#include "runtime/monitor/records.h"
#include "runtime/setup.h"

namespace braid {

BatchLoader make_loader(const Config& config, const Mesh& mesh);

// The mean loss over the first train.eval_batches global batches of `validation`, for a record of
// `step`. `evaluate` gives this rank's share of one. All ranks must call.
EvalRecord validate(const Samples& validation, const TrainConfig& config, int64_t step,
                    const Mesh& mesh, BatchLoader& loader,
                    const std::function<at::Tensor(std::span<const Batch>)>& evaluate);

// One rank's part of `braid eval`: validates the weights that training would start from. It holds
// no gradients or moments, and writes nothing, so it can run beside a live job.
void evaluate_saved_weights(Config config, const RankEnvironment& environment);

}  // namespace braid
