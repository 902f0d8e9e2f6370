#include "parallel/pipeline/stage.h"

#include "parallel/pipeline/stage_partition.h"

namespace braid {
namespace {

std::vector<int64_t> batched_shape(const LayerSpec& layer, const Batch& batch) {
  std::vector<int64_t> shape{batch.sample_ids.size(0)};
  for (const int64_t size : layer.output_shape) shape.push_back(size);
  return shape;
}

}  // namespace

Stage::Stage(const std::vector<LayerDefinition>& model, StagePartition partition,
             const LayerContext& context)
    : context_(context) {
  std::vector<LayerSpec> specs;
  specs.reserve(model.size());
  for (const LayerDefinition& layer : model) specs.push_back(layer.spec);
  const Share stage = context.mesh.pipeline().share();
  const std::vector<int64_t> boundaries = partition_stages(specs, stage.count, partition);
  require(std::ranges::adjacent_find(boundaries) == boundaries.end(), model.size(),
          " layers leave one of ", stage.count, " stages empty");

  const Interval own{boundaries[stage.index], boundaries[stage.index + 1]};
  for (int64_t i = own.begin; i < own.end; ++i) {
    layers_.push_back(model[i].build(context));
    names_.push_back(specs[i].name);
    context.parameters.end_layer();
  }
  first_place_ = own.begin;
  if (!stage.is_first()) layer_before_ = specs[own.begin - 1];
  last_layer_ = specs[own.end - 1];
}

at::Tensor Stage::forward(const at::Tensor& input, const Batch& batch) const {
  at::Tensor output = input;
  for (int64_t i = 0; i < std::ssize(layers_); ++i) {
    output = layers_[i]->forward(output, batch);
    if (tap_) output = tap_(first_place_ + i, names_[i], output);
  }
  // The next stage sizes its receive by the spec, and no transport would notice a mismatch.
  const bool is_loss = context_.mesh.pipeline().share().is_last();
  const std::vector<int64_t> shape = is_loss ? std::vector<int64_t>() : output_shape(batch);
  const at::ScalarType dtype = is_loss ? at::kFloat : context_.dtype;
  require(output.sizes().equals(shape) && output.scalar_type() == dtype, "layer '",
          last_layer_.name, "' must return ", dtype, ' ', at::IntArrayRef(shape), ", not ",
          output.scalar_type(), ' ', output.sizes());
  return output;
}

std::vector<int64_t> Stage::input_shape(const Batch& batch) const {
  return batched_shape(layer_before_, batch);
}

std::vector<int64_t> Stage::output_shape(const Batch& batch) const {
  return batched_shape(last_layer_, batch);
}

}  // namespace braid
