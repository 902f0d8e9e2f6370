#include "runtime/engine.h"

#include <c10/core/GradMode.h>

#include "parallel/pipeline/executor.h"

namespace braid {

Engine::Engine(const std::vector<LayerDefinition>& model, const Mesh& mesh,
               const EngineOptions& options)
    : mesh_(mesh),
      schedule_(options.parallel.schedule),
      scratch_(mesh.device()),
      stage_(model, options.parallel.partition,
             {mesh, parameters_, scratch_, options.kernels, options.dtype, options.seed}),
      buffers_(parameters_, mesh,
               {.dtype = options.dtype,
                .seed = options.draws_weights ? std::optional(options.seed) : std::nullopt,
                .sharded = options.optimizer.distributed,
                .overlap = options.parallel.overlap,
                .bucket_mib = options.parallel.bucket_mib}),
      optimizer_(buffers_, options.optimizer, options.kernels) {}

at::Tensor Engine::compute_gradients(std::span<const Batch> batches) {
  const c10::AutoGradMode training(true);
  buffers_.begin_step(std::ssize(batches));
  at::Tensor loss = run_schedule(
      training_schedule(schedule_, mesh_.pipeline().share(), std::ssize(batches)), stage_, batches);
  buffers_.finish_gradients();
  return loss;
}

at::Tensor Engine::evaluate(std::span<const Batch> batches) {
  const c10::NoGradGuard evaluating;
  return run_schedule(evaluation_schedule(mesh_.pipeline().share(), std::ssize(batches)), stage_,
                      batches);
}

}  // namespace braid
