#include "parallel/pipeline/module_layer.h"

#include <c10/core/GradMode.h>
#include <torch/nn/module.h>

#include "parallel/data/module_state.h"
#include "parallel/pipeline/module_rng.h"
#include "parallel/tensor/sequence_parallel_region.h"
#include "utils/autograd.h"
#include "utils/viewless.h"

namespace braid {
namespace {

class ModuleLayer final : public Layer {
 public:
  ModuleLayer(const std::string& name, std::shared_ptr<torch::nn::Module> module,
              LayerFunction function, const LayerContext& context)
      : name_(name),
        module_(std::move(module)),
        function_(std::move(function)),
        rng_(context.module_rng) {
    require(!SequenceParallelRegion(context).is_split(), "the module '", name,
            "' takes whole samples, which parallel.sequence would split");
    require(context.mesh.context().size() == 1, "the module '", name,
            "' takes whole samples, which parallel.context would split");
    for (const auto& entry : module_->named_buffers())
      add_state({name + "." + entry.key(), entry.value(), /*is_buffer=*/true}, context);
    for (const auto& entry : module_->named_parameters()) {
      const std::string full_name = name + "." + entry.key();
      const at::Tensor& tensor = entry.value();
      if (!tensor.requires_grad()) {
        add_state({full_name, tensor, /*is_buffer=*/false}, context);
      } else {
        const auto placement = Placement::replicated(full_name, tensor.sizes().vec(), {});
        trained_.push_back({tensor, &context.parameters.declare(placement, tensor)});
      }
    }
  }

  // The module gets its own autograd graph, so that all its gradients are final when its backward
  // returns, those of unused parameters included.
  at::Tensor forward(const at::Tensor& input, const Batch& batch) override {
    module_->train(c10::GradMode::is_enabled());
    const uint64_t key = rng_ != nullptr ? rng_->key_of(name_) : 0;
    if (!c10::GradMode::is_enabled()) return call(key, input, batch);
    const at::Tensor leaf = input.defined() ? input.variable_data().requires_grad_() : input;
    const at::Tensor output = call(key, leaf, batch).contiguous();
    const at::Tensor root =
        make_viewless_tensor(output.alias(), /*requires_grad=*/true, /*keep_graph=*/true);
    free_tensor_data(root);
    return attach_backward(input, output, [this, key, leaf, root](const at::Tensor& gradient) {
      if (root.requires_grad()) seeded(key, Pass::backward, [&] { run_backward(root, gradient); });
      accumulate_gradients();
      return leaf.defined() ? leaf.grad() : leaf;
    });
  }

 private:
  struct Trained {
    at::Tensor tensor;
    const Parameter* parameter;
  };

  // Not Module::to, which would turn integer buffers into floats.
  static void add_state(const ModuleState::Entry& entry, const LayerContext& context) {
    const at::Tensor& tensor = entry.tensor;
    const at::ScalarType dtype = tensor.is_floating_point() ? context.dtype : tensor.scalar_type();
    tensor.set_data(tensor.to(context.mesh.device(), dtype));
    if (context.module_state != nullptr) context.module_state->add(entry);
  }

  // On a copy, since a module may work in place.
  at::Tensor call(uint64_t key, const at::Tensor& input, const Batch& batch) const {
    at::Tensor output;
    seeded(key, Pass::forward,
           [&] { output = function_(input.defined() ? input.clone() : input, batch); });
    return output;
  }

  void seeded(uint64_t key, Pass pass, const std::function<void()>& work) const {
    rng_ != nullptr ? rng_->run_seeded(key, pass, work) : work();
  }

  void accumulate_gradients() const {
    for (const auto& [tensor, parameter] : trained_) {
      if (tensor.grad().defined()) parameter->gradient().add_(tensor.grad());
      tensor.mutable_grad().reset();
      parameter->mark_grad_ready();
    }
  }

  std::string name_;
  std::shared_ptr<torch::nn::Module> module_;
  LayerFunction function_;
  ModuleRng* rng_;
  std::vector<Trained> trained_;
};

}  // namespace

std::unique_ptr<Layer> make_module_layer(const std::string& name,
                                         std::shared_ptr<torch::nn::Module> module,
                                         LayerFunction forward, const LayerContext& context) {
  return std::make_unique<ModuleLayer>(name, std::move(module), std::move(forward), context);
}

}  // namespace braid
