#include "runtime/verify/trial.h"

#include <ATen/ops/zeros.h>

#include <cmath>

#include "runtime/checkpoint/sharded_tensor.h"
#include "runtime/health/replica_hash_check.h"
#include "runtime/job/rank_setup.h"
#include "runtime/job/reference_pass.h"
#include "runtime/model/specs.h"
#include "runtime/model/transformer.h"

namespace braid {
namespace {

// Fresh biases and LoRA's B are all 0 and norms all 1, which would hide one misplaced or added
// twice.
void perturb_constants(Engine& engine) {
  constexpr double kDeviation = 0.1;
  for (const ShardedTensor& tensor : master_shards(engine.parameters(), engine.optimizer())) {
    Placement placement = tensor.placement;
    if (placement.initial.stddev > 0 || placement.initial.uniform_bound > 0) continue;
    placement.initial.stddev = kDeviation;
    random_weights(/*seed=*/0)(placement, tensor.held, tensor.values);
  }
  engine.optimizer().publish_masters();
}

// Empty unless the samples are pairs. Call before the weights are perturbed, so that the margins
// are not zero.
ReferenceLogProbs reference_of(Engine& engine, const Config& config, const SampleOrder& order,
                               const Mesh& mesh) {
  ReferenceLogProbs reference;
  if (!config.train.loss.takes_pairs()) return reference;
  ReferencePass pass(batch_shape(config, mesh), mesh, reference);
  pass.add(order, Interval{0, config.train.global_batch});
  pass.run([&](std::span<const Batch> batches) { engine.evaluate(batches); });
  return reference;
}

// One rank of an island writes each element, so a sum over the island assembles the tensor.
at::Tensor gather_logical(const Placement& logical, const ShardedTensors& held, const Mesh& mesh) {
  const at::Tensor whole = at::zeros(logical.shape, at::device(mesh.device()).dtype(at::kFloat));
  if (const auto own = std::ranges::find(held, logical.name, &ShardedTensor::name);
      own != held.end()) {
    const Shape strides = strides_of(logical.shape);
    for (const auto& [box, values] : own->written_slices())
      whole.as_strided(box.shape(), strides, box.offset(strides)).copy_(values);
  }
  mesh.island().reduce(whole, whole, 0).wait();
  return mesh.rank() == 0 ? whole.cpu() : at::Tensor();
}

}  // namespace

Trial run_trial(const Config& config, const SampleOrder& order, const Mesh& mesh) {
  Architecture model = config.architecture();
  // Larger weights would amplify rounding until it looked like a fault, and zeros would hide one.
  model.init_std = std::min(0.02, 0.5 / std::sqrt(model.hidden));
  model.routing.hash_routing = true;  // or rounding would send a token in a near tie elsewhere
  Engine engine(define_transformer(model, mesh, config.train.loss), mesh,
                engine_options(config, mesh.device()));
  const ReferenceLogProbs reference = reference_of(engine, config, order, mesh);
  perturb_constants(engine);
  BatchLoader loader(order, {0, config.train.global_batch}, batch_shape(config, mesh, &reference),
                     mesh.replica(), mesh.device());
  const std::span<const Batch> batches = loader.next(/*step=*/1);
  loader.count_labels(mesh.world());
  const StepOutcome outcome = engine.update(config.optimizer.lr, engine.compute_gradients(batches));

  ReplicaHashCheck copies(engine.parameters(), engine.optimizer());
  copies.post();
  Trial trial{.loss = outcome.loss.item<double>(),
              .gradient_norm = outcome.gradient_norm.item<double>(),
              .mismatches = copies.finish()};
  const ShardedTensors held = gradient_shards(engine.parameters(), engine.optimizer().model());
  for (const Placement& logical : logical_parameters(model)) {
    if (logical.is_frozen) continue;
    const at::Tensor gradient = gather_logical(logical, held, mesh);
    if (gradient.defined()) trial.gradients.emplace_back(logical.name, gradient);
  }
  return trial;
}

}  // namespace braid
