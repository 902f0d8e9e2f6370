#include "runtime/evaluation.h"

#include <iostream>

#include "parallel/pipeline/executor.h"
#include "runtime/config/layout.h"
#include "runtime/launch/job.h"
#include "runtime/model/transformer.h"
#include "runtime/monitor/console.h"
#include "runtime/origin.h"
#include "runtime/validation.h"

namespace braid {
namespace {

// With what could make the figure differ from the run's own.
void show_weights(Console& console, const Origin& origin, const Origin::Found& found) {
  console.show("weights", found.folder);
  if (const std::optional<std::string> unused = origin.notice()) console.show("notice", *unused);
  if (found.caveat) console.show("notice", *found.caveat);
  for (const Change& change : found.changes) {
    if (change.key.starts_with("model.") || change.key.starts_with("data."))
      console.show("changed", change.text());
  }
}

void evaluate_as_rank(const Setup& setup, Job& job) {
  if (setup.data.validation().empty()) {
    throw InputError("data.split (", setup.config.data.split.text(),
                     ") leaves nothing for validation; set data.split=98,2 or data.validation");
  }
  Origin origin(setup);
  if (setup.environment.rank == 0 && !origin.has_weights()) {
    throw InputError("there are no weights to evaluate: output ('", setup.config.output,
                     "') has no checkpoint. Set output, checkpoint.from or model.pretrained");
  }
  job.connect(setup.device);
  const Mesh& mesh = job.mesh();
  origin.agree(mesh);

  EngineOptions options = setup.engine_options();
  const auto verifier = verifier_for(options.kernels, mesh.device(), mesh.notifier());
  options.kernels = options.kernels.with(verifier.get());
  GlobalMemoryBuffer scratch(mesh.device());
  ParameterSet parameters;
  const Stage stage(define_transformer(setup.config.architecture(), mesh), options.parallel,
                    options.context(mesh, parameters, scratch));
  std::optional<DistributedDataParallel> shards;
  if (shards_weights(setup.config, mesh.topology())) {
    shards.emplace(parameters, mesh,
                   DataParallelOptions{options.dtype, std::nullopt, Sharding::weights,
                                       options.parallel.overlap});
  } else {
    parameters.freeze(at::device(mesh.device()).dtype(options.dtype));
  }
  const HeldTensors weights = shards ? held_weights(parameters, *shards) : held_weights(parameters);
  Console console(std::cout, 0);
  const Origin::Found found = origin.load_weights(mesh, weights, [&](const PassedOver& passed) {
    if (mesh.rank() == 0) console.show("warning", passed.text());
  });
  if (mesh.rank() == 0) show_weights(console, origin, found);

  job.end_start_up();
  const auto evaluate = [&](std::span<const Batch> batches) {
    return run_evaluation(stage, batches);
  };
  for (const ValidationSet& set : setup.data.validation()) {
    const std::optional<EvalRecord> record =
        validate(set, setup.config, found.step, mesh, evaluate);
    if (mesh.rank() == 0 && record) console.show_eval(*record, /*decimals=*/6);
  }
  job.finish(0);
}

}  // namespace

void evaluate_saved_weights(Config config, const RankEnvironment& environment) {
  // An FP8 run evaluates in bf16, which needs no card with FP8.
  if (config.train.precision == Precision::fp8) config.train.precision = Precision::bf16;
  config.islands.count = 1;  // there is one set of weights
  Job job(environment, config);
  job.guard([&] { evaluate_as_rank(Setup(config, environment, job.topology()), job); });
}

}  // namespace braid
