#include "kernels/linear.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/linear.h>

#include "kernels/operands.h"

namespace braid {
namespace {

bool on_amd_processor() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// On AMD processors oneDNN's float products are twice as fast as those of MKL, LibTorch's default,
// unless they are small. The choice goes by shapes and not by timing, so that runs repeat.
bool prefers_onednn(Kernels kernels, const at::Tensor& activations, const at::Tensor& weight) {
  constexpr int64_t kLeastRows = 64;
  constexpr int64_t kLeastMultiplications = 1 << 23;
  const int64_t rows = rows_of(activations);
  return kernels.is_fused() && activations.is_cpu() && activations.scalar_type() == at::kFloat &&
         rows >= kLeastRows && rows * weight.numel() >= kLeastMultiplications &&
         on_amd_processor() && at::hasMKLDNN();
}

// at::linear. The operator has no C++ header.
at::Tensor onednn_linear(const at::Tensor& input, const at::Tensor& weight,
                         const at::Tensor& bias) {
  std::vector<c10::IValue> stack{input,
                                 weight,
                                 bias.defined() ? c10::IValue(bias) : c10::IValue(),
                                 /*attr=*/"none",
                                 /*scalars=*/c10::List<std::optional<at::Scalar>>(),
                                 /*algorithm=*/""};
  c10::Dispatcher::singleton().findSchemaOrThrow("mkldnn::_linear_pointwise", "").callBoxed(stack);
  return stack.front().toTensor();
}

}  // namespace

at::Tensor linear_forward(Kernels kernels, const at::Tensor& input, const at::Tensor& weight,
                          const at::Tensor& bias) {
  return prefers_onednn(kernels, input, weight) ? onednn_linear(input, weight, bias)
                                                : at::linear(input, weight, bias);
}

at::Tensor linear_input_gradient(Kernels kernels, const at::Tensor& gradient,
                                 const at::Tensor& weight) {
  return linear_forward(kernels, gradient, weight.t(), {});
}

void add_weight_gradient(Kernels kernels, const at::Tensor& weight_gradient,
                         const at::Tensor& gradient, const at::Tensor& input) {
  const at::Tensor left = gradient.flatten(0, -2).t();
  const at::Tensor right = input.flatten(0, -2);
  if (prefers_onednn(kernels, input, weight_gradient)) {
    weight_gradient.add_(onednn_linear(left, right.t(), {}));
  } else if (input.is_cuda() && input.scalar_type() != at::kFloat) {
    at::Tensor sum = weight_gradient;
    at::addmm_out(sum, sum, left, right, at::kFloat);
  } else {
    weight_gradient.addmm_(left.to(at::kFloat), right.to(at::kFloat));
  }
}

at::Tensor linear_bias_gradient(const at::Tensor& gradient) {
  return gradient.flatten(0, -2).sum(0, /*keepdim=*/false, at::kFloat);
}

}  // namespace braid
