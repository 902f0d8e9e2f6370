#include <ATen/ATen.h>

#include "kernels/activation.h"
#include "kernels/attention/rotary.h"
#include "kernels/gemm/gemm.h"
#include "kernels/norm.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

// An operation on fresh copies of [rows, width] operands, of any dtype.
using Producer =
    std::function<at::Tensor(Kernels, const std::vector<at::Tensor>&, const Epilogue&)>;

at::Tensor norm_gradient(Kernels kernels, const std::vector<at::Tensor>& x,
                         const Epilogue& epilogue) {
  const at::Tensor statistics = norm_forward(kernels, x[0], {x[1][0], x[1][1], 1e-3}).statistics;
  const at::Tensor sums = at::zeros({2, x[0].size(1)}, statistics.options());
  return norm_backward(kernels, x[0], statistics, x[1][0], {x[2], x[1], sums[0], sums[1]},
                       epilogue);
}

// By name. Those of forward start with "forward", and take no column sums.
std::map<std::string, Producer> producers() {
  using X = const std::vector<at::Tensor>&;
  using O = const Epilogue&;
  const auto both = [](X x) { return at::cat({x[0], x[1]}, 1); };
  return {
      {"forward gelu",
       [](Kernels k, X x, O o) { return activation_forward(k, Activation::gelu, x[0], o); }},
      {"forward swiglu",
       [=](Kernels k, X x, O o) { return activation_forward(k, Activation::swiglu, both(x), o); }},
      {"forward norm",
       [](Kernels k, X x, O o) { return norm_forward(k, x[0], {x[1][0], {}, 1e-3}, o).output; }},
      {"gelu",
       [](Kernels k, X x, O o) { return activation_backward(k, Activation::gelu, x[0], x[1], o); }},
      {"swiglu", [=](Kernels k, X x,
                     O o) { return activation_backward(k, Activation::swiglu, both(x), x[2], o); }},
      {"norm", norm_gradient},
      {"join",
       [](Kernels k, X x, O o) { return pack_qkv_gradients(k, {x[0], x[1], x[2]}, {}, o); }},
      {"alone", [](Kernels k, X x, O o) { return apply_epilogue(k, x[0], o); }}};
}

// Other tests check the plain results. Here the oracle is such a result, in float.
TEST_P(Kernel, EpiloguesGiveColumnSumsAmaxAndFp8) {
  for (const auto& [name, produce] : producers()) {
    for (const int64_t width : kWidths) {
      SCOPED_TRACE(name + " of " + std::to_string(width));
      const auto operands = [&](at::Device place, at::ScalarType type) {
        std::vector<at::Tensor> all(3);
        for (size_t i = 0; i < all.size(); ++i) all[i] = operand({71, width}, i).to(place, type);
        return all;
      };
      const at::Tensor plain = produce(Kernels::reference(), operands(at::kCPU, at::kFloat), {});
      const bool sums = !name.starts_with("forward");
      const at::ScalarType format = sums ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn;
      const double scale_inv =
          plain.abs().max().item<double>() / fp8_max(format) * 0.7;  // clips some
      for (const bool casts : {false, true}) {
        const Epilogue epilogue{sums ? at::ones({plain.size(1)}, device()) : at::Tensor(),
                                at::zeros({}, device()),
                                casts ? at::full({}, scale_inv, device()) : at::Tensor(), format};
        const at::Tensor result = produce(kernels(), operands(device(), dtype()), epilogue);
        EXPECT_TRUE(agree(epilogue.amax, plain.abs().max()));
        EXPECT_TRUE(!sums || agree(epilogue.column_sums, plain.to(at::kDouble).sum(0) + 1));
        if (!casts) {
          EXPECT_TRUE(matches(result, plain));
          continue;
        }
        // Whatever lies within float's rounding of a tie may go either way.
        const auto cast = [&](double nudge) {
          return (plain / scale_inv + nudge * (plain.abs() + 1) / scale_inv)
              .clamp(-fp8_max(format), fp8_max(format))
              .to(format)
              .to(at::kFloat);
        };
        const at::Tensor counts = result.cpu().to(at::kFloat);
        EXPECT_TRUE(counts.ge(cast(-1e-5)).logical_and(counts.le(cast(1e-5))).all().item<bool>());
      }
    }
  }
}

TEST_P(Kernel, CastsWriteBothLayouts) {
  if (!kernels().is_fused()) return;
  for (const auto& [name, produce] : producers()) {
    for (const int64_t width : {8, 1304}) {
      Fp8Layouts both;
      const Epilogue epilogue{
          .amax = at::zeros({}, device()), .scale_inv = at::ones({}, device()), .layouts = &both};
      const std::vector operands{operand({80, width}, 1), operand({80, width}, 2),
                                 operand({80, width}, 3)};
      const at::Tensor result = produce(kernels(), operands, epilogue);
      const at::Tensor copy = transposed_copy(epilogue, result);
      ASSERT_NE(copy.defined(), name.ends_with("norm")) << name;
      if (!copy.defined()) continue;
      EXPECT_TRUE(copy.t().is_contiguous());
      EXPECT_TRUE(copy.t().view(at::kByte).equal(result.view(at::kByte).t()))
          << name << " of " << width;
    }
  }
}

TEST_P(Kernel, CastsEveryBFloat16AsLibTorchDoes) {
  const at::Tensor all = at::arange(-32768, 32768, at::kShort).view(at::kBFloat16).view({256, 256});
  for (const at::ScalarType format : {at::kFloat8_e4m3fn, at::kFloat8_e5m2}) {
    const Epilogue epilogue{{}, at::zeros({}, device()), at::ones({}, device()), format};
    const at::Tensor actual = apply_epilogue(kernels(), all.to(device(), dtype()), epilogue);
    const at::Tensor expected = all.clamp(-fp8_max(format), fp8_max(format)).to(format);
    EXPECT_TRUE(actual.cpu().to(at::kFloat).allclose(expected.to(at::kFloat), 0, 0, true));
  }
}

TEST_P(Kernel, TransposesFp8) {
  for (const auto& [rows, columns] : {std::pair{16, 16}, {48, 272}, {528, 32}}) {
    const at::Tensor bytes =
        noise({rows, columns}, 1).mul(40).add(128).clamp(0, 255).to(device(), at::kByte);
    EXPECT_TRUE(
        transpose_fp8(kernels(), bytes.view(at::kFloat8_e4m3fn)).view(at::kByte).equal(bytes.t()));
  }
}

}  // namespace
}  // namespace braid::test
