#include "runtime/engine.h"

#include <c10/core/GradMode.h>

#include "parallel/pipeline/executor.h"

namespace braid {
namespace {

Sharding sharding_of(const OptimizerConfig& config) {
  if (config.shard_weights) return Sharding::weights;
  return config.distributed ? Sharding::optimizer : Sharding::none;
}

}  // namespace

Engine::Engine(const std::vector<LayerDefinition>& model, const Mesh& mesh,
               const EngineOptions& options)
    : mesh_(mesh),
      scratch_(mesh.device()),
      stage_(model, options.parallel, options.context(mesh, parameters_, scratch_)),
      buffers_(parameters_, mesh,
               {.dtype = options.dtype,
                .seed = options.draws_weights ? std::optional(options.seed) : std::nullopt,
                .sharding = sharding_of(options.optimizer),
                .overlap = options.parallel.overlap,
                .bucket_mib = options.parallel.bucket_mib}),
      optimizer_(buffers_, options.optimizer, options.kernels) {}

at::Tensor Engine::compute_gradients(std::span<const Batch> batches) {
  const c10::AutoGradMode training(true);
  Schedule& schedule = schedules_[batches.size()];
  if (schedule.empty())
    schedule = training_schedules(stage_.pipeline(), std::ssize(batches))[mesh_.pipeline().rank()];
  buffers_.begin_step(std::ssize(batches));
  at::Tensor loss = run_schedule(schedule, stage_, batches);
  buffers_.finish_gradients();
  return loss;
}

at::Tensor Engine::evaluate(std::span<const Batch> batches) {
  return run_evaluation(stage_, batches);
}

}  // namespace braid
