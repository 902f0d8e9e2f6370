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
                .seed = options.seed,
                .sharded = options.optimizer.distributed,
                .overlap = options.parallel.overlap,
                .bucket_mib = options.parallel.bucket_mib}),
      optimizer_(buffers_, options.optimizer, options.kernels) {}

at::Tensor Engine::compute_gradients(std::span<const Batch> batches) {
  const c10::AutoGradMode training(true);
  buffers_.begin_step(std::ssize(batches));
  at::Tensor loss =
      run(training_schedule(schedule_, mesh_.pipeline().share(), std::ssize(batches)), batches);
  buffers_.finish_gradients();
  return loss;
}

StepOutcome Engine::step(std::span<const Batch> batches, double learning_rate) {
  return optimizer_.step(learning_rate, compute_gradients(batches));
}

at::Tensor Engine::evaluate(std::span<const Batch> batches) {
  const c10::NoGradGuard evaluating;
  return run(evaluation_schedule(mesh_.pipeline().share(), std::ssize(batches)), batches);
}

at::Tensor Engine::run(const Schedule& schedule, std::span<const Batch> batches) const {
  const at::Tensor loss = run_schedule(schedule, stage_, batches);
  return mesh_.tensor().rank() == 0 ? loss : loss.zero_();  // the tensor ranks all have the same
}

}  // namespace braid
