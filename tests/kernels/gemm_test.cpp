#include <ATen/ATen.h>

#include "kernels/gemm/linear.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

TEST_P(Kernel, Linear) {
  const Tuned tuning(kernels(), device());
  const Kernels tuned = tuning.kernels();
  for (const int64_t outputs : {56, 1001}) {  // small and large ones may differ in library
    const at::Tensor input = operand({3, 40, 72}, 1);
    const at::Tensor weight = operand({outputs, 72}, 2);
    const at::Tensor bias = operand({outputs}, 3);
    const at::Tensor gradient = operand({3, 40, outputs}, 4);
    const std::array leaves{exact(input), exact(weight)};
    const at::Tensor y = leaves[0].matmul(leaves[1].t()) + exact(bias);
    y.backward(exact(gradient));
    EXPECT_TRUE(matches(linear_forward(tuned, input, weight, bias), y));
    EXPECT_TRUE(matches(linear_forward(tuned, input, weight, bias, gradient), y + exact(gradient)));
    EXPECT_TRUE(matches(linear_dgrad(tuned, gradient, weight), leaves[0].grad()));
    const at::Tensor in_float = at::full({120, outputs}, NAN, device());
    gemm(kernels(), {input.flatten(0, 1), weight.t(), in_float});
    EXPECT_TRUE(agree(in_float, (y - exact(bias)).flatten(0, 1)));
    const at::Tensor sum = at::ones({outputs, 72}, device());
    accumulate_wgrad(tuned, sum, gradient, input);
    EXPECT_TRUE(agree(sum, leaves[1].grad() + 1));
  }
}

TEST_P(Kernel, LinearWithAnActivation) {
  const Tuned tuning(kernels(), device());
  const Kernels tuned = tuning.kernels();
  for (const Activation kind : {Activation::gelu, Activation::swiglu}) {
    const int64_t width = kind == Activation::gelu ? 256 : 512;
    const auto activated = [&](const at::Tensor& x) {
      return width == 256 ? at::gelu(x, "tanh") : at::silu(x.slice(2, 0, 256)) * x.slice(2, 256);
    };
    const at::Tensor input = operand({2, 128, 64}, 1);
    const at::Tensor up = operand({width, 64}, 2, 0.1);
    const at::Tensor bias = operand({width}, 3);
    const ActivationPair inner = linear_and_activation(tuned, input, up, bias, kind, {});
    const at::Tensor x = exact(inner.pre_act);
    EXPECT_TRUE(matches(inner.pre_act, at::linear(exact(input), exact(up), exact(bias))));
    EXPECT_TRUE(matches(inner.post_act, activated(x)));

    const at::Tensor down = operand({64, 256}, 4, 0.1);
    const at::Tensor gradient = operand({2, 128, 64}, 5);
    at::linear(activated(x), exact(down)).backward(exact(gradient));
    const at::Tensor sums = at::zeros({width}, device());
    EXPECT_TRUE(
        matches(linear_dgrad_dact(tuned, gradient, down, kind, inner.pre_act, {sums}), x.grad()));
    EXPECT_TRUE(matches(sums.to(dtype()), x.grad().flatten(0, 1).sum(0)));
  }
}

TEST_P(Kernel, Fp8Gemms) {
  const bool is_real = form() == Form::gpu;
  if (is_real && (dtype() == at::kFloat || !gpu_properties(0).has_fp8())) return;
  const Tuned tuning(kernels(), device());
  const Kernels tuned = tuning.kernels();
  // Small whole numbers, whose sums even a short accumulator takes without rounding.
  const auto fp8_operand = [](at::IntArrayRef shape, uint64_t seed, at::ScalarType format,
                              double scale_inv) {
    const at::Tensor counts = noise(shape, seed).round_().clamp_(-3, 3);
    return std::pair(
        GemmOperand(counts.to(device(), format), at::full({}, scale_inv, device()), dtype()),
        counts.to(at::kDouble) * scale_inv);
  };
  const auto [input, x] = fp8_operand({2, 40, 48}, 1, at::kFloat8_e4m3fn, 0.25);
  const auto [weight, w] = fp8_operand({272, 48}, 2, at::kFloat8_e4m3fn, 2);
  const auto [gradient, dy] = fp8_operand({2, 40, 272}, 3, at::kFloat8_e5m2, 0.125);
  const at::Tensor bias = operand({272}, 4);
  const at::Tensor residual = operand({2, 40, 272}, 5);
  EXPECT_TRUE(matches(linear_forward(tuned, input, weight, bias, residual),
                      at::linear(x, w, exact(bias)) + exact(residual)));
  EXPECT_TRUE(matches(linear_dgrad(tuned, gradient, weight), dy.matmul(w)));
  const at::Tensor sum = at::ones({272, 48}, device());
  accumulate_wgrad(tuned, sum, gradient, input);
  EXPECT_TRUE(agree(sum, dy.flatten(0, 1).t().mm(x.flatten(0, 1)) + 1));
}

}  // namespace
}  // namespace braid::test
