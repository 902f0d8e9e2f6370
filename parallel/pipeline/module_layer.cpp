#include "parallel/pipeline/module_layer.h"

#include <c10/core/GradMode.h>
#include <torch/nn/module.h>

#include "parallel/tensor/stream.h"
#include "utils/autograd.h"
#include "utils/viewless.h"

namespace braid {
namespace {

class ModuleLayer final : public Layer {
 public:
  ModuleLayer(const std::string& name, std::shared_ptr<torch::nn::Module> module,
              LayerFunction function, const LayerContext& context)
      : module_(std::move(module)), function_(std::move(function)) {
    require(!Stream(context).is_split(), "the module '", name,
            "' takes whole samples, which parallel.sequence would split");
    require(context.mesh.context().size() == 1, "the module '", name,
            "' takes whole samples, which parallel.context would split");
    for (const at::Tensor& buffer : module_->buffers()) move_to_rank(buffer, context);
    for (const auto& entry : module_->named_parameters()) {
      const at::Tensor& tensor = entry.value();
      if (!tensor.requires_grad()) {
        move_to_rank(tensor, context);
      } else {
        const auto placement =
            Placement::replicated(name + "." + entry.key(), tensor.sizes().vec(), {});
        trained_.push_back({tensor, &context.parameters.declare(placement, tensor)});
      }
    }
  }

  // The module's graph is kept apart from the stage's, so that when its backward returns, all of
  // its gradients are known, those that it never produced included.
  at::Tensor forward(const at::Tensor& input, const Batch& batch) override {
    module_->train(c10::GradMode::is_enabled());
    if (!c10::GradMode::is_enabled())
      return function_(input.defined() ? input.clone() : input, batch);
    const at::Tensor leaf = input.defined() ? input.variable_data().requires_grad_() : input;
    // A copy, since a module may work in place.
    const at::Tensor output = function_(leaf.defined() ? leaf.clone() : leaf, batch).contiguous();
    const at::Tensor root =
        make_viewless_tensor(output.alias(), /*requires_grad=*/true, /*keep_graph=*/true);
    free_tensor_data(root);
    return attach_backward(input, output, [this, leaf, root](const at::Tensor& gradient) {
      if (root.requires_grad()) run_backward(root, gradient);
      hand_over_gradients();
      return leaf.defined() ? leaf.grad() : leaf;
    });
  }

 private:
  struct Trained {
    at::Tensor tensor;
    const Parameter* parameter;
  };

  // Not Module::to, which would turn integer buffers into floats.
  static void move_to_rank(const at::Tensor& tensor, const LayerContext& context) {
    if (!tensor.defined()) return;
    const at::ScalarType dtype = tensor.is_floating_point() ? context.dtype : tensor.scalar_type();
    tensor.set_data(tensor.to(context.mesh.device(), dtype));
  }

  void hand_over_gradients() const {
    for (const auto& [tensor, parameter] : trained_) {
      if (tensor.grad().defined()) parameter->gradient().add_(tensor.grad());
      tensor.mutable_grad().reset();
      parameter->finish_use();
    }
  }

  std::shared_ptr<torch::nn::Module> module_;
  LayerFunction function_;
  std::vector<Trained> trained_;
};

}  // namespace

std::unique_ptr<Layer> make_module_layer(const std::string& name,
                                         std::shared_ptr<torch::nn::Module> module,
                                         LayerFunction forward, const LayerContext& context) {
  return std::make_unique<ModuleLayer>(name, std::move(module), std::move(forward), context);
}

}  // namespace braid
