#pragma once

#include "parallel/pipeline/module_layer.h"

namespace braid {

// Calls `make` with LibTorch's CPU generator seeded from these two, and then restores it.
void with_seeded_generator(uint64_t seed, const std::string& name,
                           const std::function<void()>& make);

// Defines a layer as Module(arguments...), whose forward(input, batch) follows Layer::forward. Only
// the ranks that hold it construct it, and its initial weights depend only on the engine's seed and
// its name. Without FLOPs in `spec`, stages are balanced by layer count.
template <class Module, class... Arguments>
LayerDefinition module_layer(LayerSpec spec, Arguments... arguments) {
  if (spec.flops_per_token == 0) spec.flops_per_token = 1;
  const auto build = [=, name = spec.name](const LayerContext& context) {
    std::shared_ptr<Module> module;
    with_seeded_generator(context.seed, name,
                          [&] { module = std::make_shared<Module>(arguments...); });
    return make_module_layer(name, module, std::bind_front(&Module::forward, module), context);
  };
  return {std::move(spec), build};
}

}  // namespace braid
