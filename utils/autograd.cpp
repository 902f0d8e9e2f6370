#include "utils/autograd.h"

#include <ATen/ops/empty.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/engine.h>

#include <utility>

#include "utils/error.h"

namespace braid {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct HeldBackward : torch::CustomClassHolder {
  explicit HeldBackward(Backward function) : backward(std::move(function)) {}
  Backward backward;
};

// The result is wrapped so that autograd does not take it for an input.
struct Computed {
  at::Tensor output;
  c10::intrusive_ptr<HeldBackward> held;
};

struct BraidFunction : torch::autograd::Function<BraidFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& /*input*/,
                            const Computed& computed) {
    context->saved_data["backward"] = c10::IValue::make_capsule(computed.held);
    // A new handle: otherwise a backward that captured the output would keep its own node alive.
    return computed.output.variable_data();
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto held = c10::static_intrusive_pointer_cast<HeldBackward>(
        context->saved_data["backward"].toCapsule());
    return {held->backward(gradients[0]), at::Tensor()};
  }
};

// Until the result is destroyed.
auto keep_backward_on_this_thread() {
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const bool before = state.get_multithreading_enabled();
  state.set_multithreading_enabled(false);
  return c10::make_scope_exit([&state, before] { state.set_multithreading_enabled(before); });
}

}  // namespace

at::Tensor attach_backward(const at::Tensor& input, const at::Tensor& output, Backward backward) {
  return attach_repeatable_backward(
      input, output, [held = std::move(backward)](const at::Tensor& gradient) mutable {
        const Backward function = std::exchange(held, nullptr);
        require(function != nullptr, "a layer's backward can run only once for each forward");
        return function(gradient);
      });
}

at::Tensor attach_repeatable_backward(const at::Tensor& input, const at::Tensor& output,
                                      Backward backward) {
  if (!c10::GradMode::is_enabled()) return output;
  if (input.defined() && input.requires_grad()) {
    return BraidFunction::apply(
        input, Computed{output, c10::make_intrusive<HeldBackward>(std::move(backward))});
  }
  // Autograd records a node only if an input requires grad.
  const at::Tensor anchor = at::empty({0}, output.options()).requires_grad_();
  return attach_repeatable_backward(anchor, output,
                                    [run = std::move(backward)](const at::Tensor& gradient) {
                                      run(gradient);
                                      return at::Tensor();
                                    });
}

void run_backward(const at::Tensor& output, const at::Tensor& gradient) {
  const auto restore = keep_backward_on_this_thread();
  torch::autograd::Engine::get_default_engine().execute(
      {torch::autograd::impl::gradient_edge(output)}, {gradient}, /*keep_graph=*/false,
      /*create_graph=*/false, /*accumulate_grad=*/true);
}

std::vector<at::Tensor> gradients_of(const std::vector<at::Tensor>& inputs,
                                     const at::Tensor& output, const at::Tensor& gradient) {
  if (inputs.empty() || !output.requires_grad()) return variable_list(inputs.size());
  const auto restore = keep_backward_on_this_thread();
  return torch::autograd::grad({output}, inputs, {gradient}, /*retain_graph=*/true,
                               /*create_graph=*/false, /*allow_unused=*/true);
}

}  // namespace braid
