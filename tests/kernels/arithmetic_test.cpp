#include <ATen/ATen.h>

#include "kernels/attention/rotary.h"
#include "kernels/fused/math.h"
#include "kernels/random.h"
#include "runtime/model/rope.h"
#include "tests/support/agreement.h"
#include "utils/hash.h"

namespace braid::test {
namespace {

TEST(Exponential, IsWithinTwoUlpOverItsRange) {
  for (int i = -87000; i <= 88000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    ASSERT_NEAR(fused::exponential(x) / std::exp(double{x}), 1, 0x1p-23) << x;
  }
  EXPECT_EQ(fused::exponential(0), 1);
  EXPECT_EQ(fused::exponential(-INFINITY), 0);
  EXPECT_TRUE(std::isnan(fused::exponential(NAN)));
}

TEST(Random, TensorsDrawWhatScalarsDo) {
  const std::vector<int64_t> counters{0, 1, 77, int64_t{1} << 40};
  const uint64_t key = named_key(3, "name");
  const at::Tensor bits = random_bits(key, at::tensor(counters));
  for (int64_t i = 0; i < std::ssize(counters); ++i) {
    EXPECT_EQ(static_cast<uint64_t>(bits[i].item<int64_t>()), random_bits(key, counters[i]));
  }
}

TEST(Random, NormalsHaveTheRightMomentsAndAreIndependent) {
  const at::Tensor counters = at::arange(1'000'000);
  const at::Tensor x = random_normal(named_key(1, "a"), counters).to(at::kDouble);
  const at::Tensor y = random_normal(named_key(1, "b"), counters).to(at::kDouble);
  // Each bound is five standard errors.
  EXPECT_NEAR(x.mean().item<double>(), 0, 0.005);
  EXPECT_NEAR(x.square().mean().item<double>(), 1, 0.007);
  EXPECT_NEAR(x.pow(4).mean().item<double>(), 3, 0.05);
  EXPECT_NEAR((x * y).mean().item<double>(), 0, 0.005);
  EXPECT_NEAR((x * x.roll(1)).mean().item<double>(), 0, 0.005);
}

TEST(RotaryTable, TellsFarNeighboursApart) {
  const at::Tensor table = rotary_table(4096, Rope{10000}.frequencies(64), 1, at::kCPU);
  for (const int position : {256, 257, 4095}) {
    for (int j = 0; j < 32; ++j) {
      const double angle = position * std::pow(10000.0, -j / 32.0);
      EXPECT_NEAR(table[position][0][j].item<double>(), std::cos(angle), 0x1p-24);
      EXPECT_NEAR(table[position][1][j].item<double>(), std::sin(angle), 0x1p-24);
    }
  }
}

}  // namespace
}  // namespace braid::test
