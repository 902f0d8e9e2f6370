#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "kernels/cpu/processor.h"
#include "kernels/gemm/cpu_gemm.h"
#include "kernels/gemm/cpu_skinny_gemm.h"
#include "kernels/gemm/gemm_autotuner.h"
#include "kernels/gemm/linear.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

// On a GPU, with the algorithms and fusions that a trainer would try. Nothing is kept on the disk,
// and none may fail its check.
class Tuned {
 public:
  Tuned(Kernels plain, at::Device device)
      : kernels_(plain.is_fused() && device.is_cuda() ? plain.with(&verifier_) : plain),
        autotuner_(make_gemm_autotuner(kernels_, device, /*deterministic=*/false)) {}

  Kernels kernels() const { return kernels_.with(autotuner_.get()); }

 private:
  KernelVerifier verifier_{at::kCPU, TuningCache({}, ""),
                           [](const std::string& notice) { ADD_FAILURE() << notice; }};
  Kernels kernels_;
  std::unique_ptr<GemmAutotuner> autotuner_;
};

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

// gemm() picks these only on some processors, so here they are called directly.
TEST(CpuTiles, MultiplyAnyShapeAndGiveTheSameBitsOnAnyThreads) {
  if (!cpu::has_avx2()) GTEST_SKIP() << "needs AVX2";
  const int threads = at::get_num_threads();
  for (const auto& [rows, depth, columns] : {std::array<int64_t, 3>{1, 1, 1},
                                             {8, 7, 15},
                                             {101, 300, 273},
                                             {200, 513, 32},
                                             {40, 2100, 48},
                                             {700, 1100, 16}}) {
    for (const int layout : {0, 1, 2, 3}) {
      const auto matrix = [](int64_t height, int64_t width, bool by_columns) {
        return by_columns ? noise({width, height}, 1).t() : noise({height, width}, 2);
      };
      const at::Tensor left = matrix(rows, depth, layout % 2 == 1);
      const at::Tensor right = matrix(depth, columns, layout >= 2);
      const at::Tensor bias = layout == 2 ? noise({columns}, 3) : at::Tensor();
      const at::Tensor before = noise({rows, columns}, 4);
      std::vector<at::Tensor> outputs;
      for (const int count : {1, 3}) {
        at::set_num_threads(count);
        outputs.push_back(before.clone());
        cpu::gemm({left, right, outputs.back(), bias, layout == 1 ? outputs.back() : at::Tensor()});
      }
      const at::Tensor expected = left.to(at::kDouble).mm(right.to(at::kDouble));
      if (layout == 1 || layout == 2) expected.add_(layout == 1 ? before : bias);
      EXPECT_TRUE(agree(outputs[0], expected)) << rows << ", " << layout;
      EXPECT_TRUE(outputs[0].equal(outputs[1]));
    }
  }
  at::set_num_threads(threads);
}

TEST(CpuTiles, MultiplyAFewRowsAndGiveEachTheBitsThatItGetsAlone) {
  if (!cpu::has_avx2()) GTEST_SKIP() << "needs AVX2";
  const at::Tensor weights = noise({203, 80}, 1).t();
  const at::Tensor bias = noise({203}, 2);
  for (const int64_t rows : {1, 2, 3, 4, 7, 33}) {
    const at::Tensor left = noise({rows, 80}, 3);
    const at::Tensor before = noise({rows, 210}, 4);
    const at::Tensor output = before.clone().slice(1, 7);
    ASSERT_TRUE(cpu::supports_skinny_gemm({left, weights, output}));
    cpu::skinny_gemm({left, weights, output, bias, output});
    const at::Tensor exact = left.to(at::kDouble).mm(weights.to(at::kDouble));
    EXPECT_TRUE(agree(output, exact + bias + before.slice(1, 7))) << rows;
    cpu::skinny_gemm({left, weights, output});
    EXPECT_TRUE(agree(output, exact)) << rows;
    const at::Tensor alone = at::empty({1, 203});
    cpu::skinny_gemm({left.slice(0, 0, 1), weights, alone});
    EXPECT_TRUE(alone[0].equal(output[0])) << rows;
  }
  EXPECT_FALSE(cpu::supports_skinny_gemm({noise({2, 80}, 1), weights.contiguous(), {}}));
  EXPECT_FALSE(cpu::supports_skinny_gemm({noise({2, 24}, 1), noise({9, 24}, 1).t(), {}}));
}

}  // namespace
}  // namespace braid::test
