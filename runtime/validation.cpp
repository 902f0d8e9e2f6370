#include "runtime/validation.h"

namespace braid {

BatchLoader make_loader(const Config& config, const Mesh& mesh) {
  return {{config.train.global_batch, config.train.micro_batch, config.data.sequence_length},
          mesh.data().share(),
          mesh.device()};
}

EvalRecord validate(const Samples& validation, const TrainConfig& config, int64_t step,
                    const Mesh& mesh, BatchLoader& loader,
                    const std::function<at::Tensor(std::span<const Batch>)>& evaluate) {
  const int64_t total = std::min(validation.per_epoch(), config.eval_batches * config.global_batch);
  const at::Tensor loss = evaluate(loader.evaluation_batch(validation, 0, total));
  for (int64_t index = 1; index * config.global_batch < total; ++index) {
    loss.add_(evaluate(loader.evaluation_batch(validation, index, total)));
  }
  mesh.world().all_reduce(loss).wait();
  return {step, loss.item<double>(), total * validation.sequence_length()};
}

}  // namespace braid
