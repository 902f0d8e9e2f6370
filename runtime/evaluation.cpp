#include "runtime/evaluation.h"

#include <c10/core/GradMode.h>

#include <iostream>

#include "parallel/pipeline/executor.h"
#include "runtime/launch/job.h"
#include "runtime/model/transformer.h"
#include "runtime/monitor/console.h"
#include "runtime/origin.h"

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

void evaluate_saved_weights(Config config, const RankEnvironment& environment) {
  const Setup setup(std::move(config), environment);
  if (!setup.samples.validation) {
    throw InputError("data.split (", setup.config.data.split.text(),
                     ") leaves nothing for validation; set data.split=98,2");
  }
  Origin origin(setup);
  if (environment.rank == 0 && !origin.has_weights()) {
    throw InputError("there are no weights to evaluate: output ('", setup.config.output,
                     "') has no checkpoint. Set output, checkpoint.from or model.pretrained");
  }
  const Job job(environment, setup.topology, setup.device);
  const Mesh& mesh = job.mesh();
  origin.agree(mesh);

  const EngineOptions options = setup.engine_options();
  GlobalMemoryBuffer scratch(mesh.device());
  ParameterSet parameters;
  const Stage stage(define_transformer(setup.config.architecture(), mesh),
                    options.parallel.partition,
                    {mesh, parameters, scratch, options.kernels, options.dtype, options.seed});
  parameters.freeze(at::device(mesh.device()).dtype(options.dtype));
  Console console(std::cout, 0);
  const auto [folder, step] =
      origin.load_weights(mesh, held_weights(parameters), [&](const PassedOver& passed) {
        if (mesh.rank() == 0) console.show("warning", passed.text());
      });
  if (mesh.rank() == 0) console.show("weights", folder);

  const c10::NoGradGuard evaluating;
  BatchLoader loader = make_loader(setup.config, mesh);
  const EvalRecord record = validate(
      *setup.samples.validation, setup.config.train, step, mesh, loader,
      [&](std::span<const Batch> batches) {
        return run_schedule(evaluation_schedule(mesh.pipeline().share(), std::ssize(batches)),
                            stage, batches);
      });
  if (mesh.rank() == 0) console.show_eval(record, /*decimals=*/6);
  job.finish();
}

}  // namespace braid
