#pragma once

#include <functional>
#include <memory>

#include "parallel/batch.h"
#include "parallel/layer_context.h"
#include "parallel/pipeline/layer_spec.h"

namespace braid {

class Layer {
 public:
  virtual ~Layer() = default;

  // Gradient mode says whether this is training. The first layer's `input` is undefined. The last
  // returns a float scalar: the sum of this micro-batch's losses over batch.token_count. Inputs and
  // outputs lie over the tensor ranks as the context's Stream says.
  virtual at::Tensor forward(const at::Tensor& input, const Batch& batch) = 0;
};

// A model is a list of these. Every rank reads all the specs, and builds only its own layers.
struct LayerDefinition {
  LayerSpec spec;
  std::function<std::unique_ptr<Layer>(const LayerContext&)> build;
};

}  // namespace braid
