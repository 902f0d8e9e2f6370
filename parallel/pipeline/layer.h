#pragma once

#include <functional>
#include <memory>

#include "parallel/batch.h"
#include "parallel/layer_context.h"
#include "parallel/pipeline/layer_spec.h"

namespace braid {

// The unit of pipeline partitioning.
class Layer {
 public:
  virtual ~Layer() = default;

  // Grad mode says whether this is training. The first layer's `input` is undefined. The last
  // returns a float scalar: this micro-batch's share of the global batch's loss, which for a mean
  // over tokens is its sum / batch.token_count. Inputs and outputs are laid out as
  // SequenceParallelRegion says.
  virtual at::Tensor forward(const at::Tensor& input, const Batch& batch) = 0;
};

// A model is a list of these. Every rank reads all the specs, and builds only its own layers.
struct LayerDefinition {
  LayerSpec spec;
  std::function<std::unique_ptr<Layer>(const LayerContext&)> build;
};

}  // namespace braid
