#pragma once

#include "parallel/pipeline/layer.h"

namespace torch::nn {
class Module;
}

namespace braid {

using LayerFunction = std::function<at::Tensor(const at::Tensor& input, const Batch& batch)>;

// A plain LibTorch module as a layer. `forward` calls it, under Layer::forward's contract.
//
// Its trainable parameters are named `name`.<their own names>, move into the flat buffers, and
// start from the values on the first data and tensor rank. One that a step does not use has a
// gradient of zero. Each tensor rank runs all of the module. In an Engine, its buffers and frozen
// parameters are a part of the ModuleState, and its draws are seeded by the ModuleRng.
// It cannot be used with a split sequence, context ranks or sharded weights.
std::unique_ptr<Layer> make_module_layer(const std::string& name,
                                         std::shared_ptr<torch::nn::Module> module,
                                         LayerFunction forward, const LayerContext& context);

}  // namespace braid
