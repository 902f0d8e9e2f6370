#include "runtime/validation.h"

namespace braid {

BatchLoader make_loader(const Config& config, const Mesh& mesh) {
  return {{config.train.global_batch, config.train.micro_batch, config.data.sequence_length},
          mesh.data().share(),
          mesh.device()};
}

std::optional<EvalRecord> validate(const Samples& validation, const TrainConfig& config,
                                   int64_t step, const Mesh& mesh, BatchLoader& loader,
                                   const EvaluateBatch& evaluate) {
  const int64_t total = std::min(validation.per_epoch(), config.eval_batches * config.global_batch);
  at::Tensor loss;
  for (int64_t index = 0; index * config.global_batch < total; ++index) {
    const at::Tensor share = evaluate(loader.evaluation_batch(validation, index, total));
    if (!share.defined()) return {};
    loss = index == 0 ? share : loss.add_(share);
  }
  mesh.world().all_reduce(loss).wait();
  return EvalRecord{step, loss.item<double>(), total * validation.sequence_length()};
}

}  // namespace braid
