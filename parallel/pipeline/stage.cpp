#include "parallel/pipeline/stage.h"

#include "parallel/pipeline/schedule.h"
#include "parallel/pipeline/stage_partition.h"
#include "parallel/tensor/sequence_parallel_region.h"
#include "utils/autograd.h"

namespace braid {

Stage::Stage(const std::vector<LayerDefinition>& model, const ParallelConfig& config,
             const LayerContext& context)
    : context_(context), pipeline_(Pipeline::of(config, context.mesh.pipeline().size())) {
  specs_.reserve(model.size());
  for (const LayerDefinition& layer : model) specs_.push_back(layer.spec);
  const std::vector<int64_t> boundaries = partition_layers(specs_, pipeline_, config.partition);
  forward_only_stages_ = count_forward_only(specs_, boundaries);
  for (int chunk = 0; chunk < pipeline_.chunks; ++chunk) {
    const int part = virtual_stage(chunk);
    Chunk own{{boundaries[part], boundaries[part + 1]}, context.parameters.layers()};
    for (int64_t position = own.range.begin; position < own.range.end; ++position) {
      own.layers.push_back(model[position].build(context));
      context.parameters.end_layer();
      if (!specs_[position].has_backward) ++forward_only_layers_;
    }
    chunks_.push_back(std::move(own));
  }
  require(context.parameters.layers() > 0, "none of the ", model.size(), " layers is on stage ",
          context.mesh.pipeline().rank());
}

at::Tensor Stage::forward(int chunk, const at::Tensor& input, const Batch& batch) const {
  const Chunk& own = chunks_[chunk];
  at::Tensor output = input;
  for (int i = 0; i < std::ssize(own.layers); ++i) output = run_layer(own, i, output, batch);

  // The next stage sizes its receive by the spec, and no transport would notice a mismatch.
  const bool is_loss = gives_loss(chunk);
  const auto shape = is_loss ? std::vector<int64_t>() : output_shape(chunk, batch);
  const at::ScalarType dtype = is_loss ? at::kFloat : context_.dtype;
  require(output.sizes().equals(shape) && output.scalar_type() == dtype, "layer '",
          specs_[own.range.end - 1].name, "' must return ", dtype, ' ', at::IntArrayRef(shape),
          ", not ", output.scalar_type(), ' ', output.sizes());
  return output;
}

at::Tensor Stage::run_layer(const Chunk& chunk, int index, const at::Tensor& input,
                            const Batch& batch) const {
  const auto& hook = context_.parameters.pass_hooks().before_layer;
  const int layer = chunk.first_layer + index;
  if (hook) hook(layer, Pass::forward);
  at::Tensor output = chunk.layers[index]->forward(input, batch);
  if (layer < forward_only_layers_) {
    output = output.variable_data();  // which frees its graph, and all that it has saved
  } else if (hook) {
    output = attach_backward(output, output, [this, &hook, layer](const at::Tensor& gradient) {
      hook(layer, Pass::backward);
      WgradStore& wgrads = context_.parameters.wgrad_store();
      if (wgrads.defers()) wgrads.add([&hook, layer] { hook(layer, Pass::wgrad); });
      return gradient;
    });
  }
  const int64_t position = chunk.range.begin + index;
  return output_hook_ ? output_hook_(position, specs_[position].name, output) : output;
}

std::vector<ChunkPass> Stage::passes_of(const Schedule& schedule) const {
  std::vector<Interval> layers;
  layers.reserve(chunks_.size());
  for (const Chunk& chunk : chunks_)
    layers.push_back({chunk.first_layer, chunk.first_layer + chunk.range.size()});
  return chunk_passes(schedule, layers, forward_only_layers_);
}

std::vector<int64_t> Stage::shape_after(int64_t position, const Batch& batch) const {
  std::vector<int64_t> shape = specs_[position].output_shape;
  if (batch.pairs) {
    shape.front() = batch.tokens.size(1);
  } else if (const int ranks = context_.mesh.context().size(); ranks > 1) {
    shape.front() = divide(shape.front(), ranks);
  }
  shape.insert(shape.begin(), batch.sample_ids.size(0));
  return SequenceParallelRegion(context_).local_shape(shape);
}

}  // namespace braid
