#pragma once

#include "parallel/pipeline/layer.h"

namespace torch::nn {
class Module;
}

namespace braid {

using LayerFunction = std::function<at::Tensor(const at::Tensor& input, const Batch& batch)>;

// Wraps a torch::nn::Module as a Layer. `forward` calls it, under Layer::forward's contract.
//
// Trainable parameters are named `name`.<their own names>, move into the flat buffers, and start
// from the first data and tensor rank's values. An unused one gets a zero gradient. Every tensor
// rank runs the whole module. In an Engine, ModuleState has its buffers and frozen parameters, and
// ModuleRng seeds it. It refuses sequence parallelism, context parallelism and FSDP.
std::unique_ptr<Layer> make_module_layer(const std::string& name,
                                         std::shared_ptr<torch::nn::Module> module,
                                         LayerFunction forward, const LayerContext& context);

}  // namespace braid
