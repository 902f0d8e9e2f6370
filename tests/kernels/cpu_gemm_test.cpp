#include "kernels/gemm/cpu_gemm.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <bit>

#include "kernels/gemm/cpu_skinny_gemm.h"
#include "tests/support/agreement.h"

// gemm() picks each of these only on some processors, so here they are called directly.
namespace braid::test {
namespace {

// The AVX-512 BF16 microkernel's contract, by the pseudocode of vdpbf16ps in Intel's manual.
void multiply_pairs_slowly(const cpu::Tile& tile, cpu::Lookahead& /*unused*/) {
  const auto half = [](float word, unsigned shift) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(word) >> shift << 16U);
  };
  for (int64_t i = 0; i < tile.rows; ++i) {
    for (int64_t j = 0; j < tile.columns; ++j) {
      float sum = tile.addend != nullptr ? tile.addend[i * tile.addend_stride + j] : 0;
      for (int64_t k = 0; k < tile.depth; ++k) {
        const float left = tile.left[k * cpu::kBandRows + i];
        const float right = tile.right[k * cpu::kMaxTileColumns + j];
        sum += half(left, 16) * half(right, 16) + half(left, 0) * half(right, 0);
      }
      tile.output[i * tile.output_stride + j] = sum;
    }
  }
}

using GemmForm = std::function<void(const GemmArgs&)>;

GemmForm blocked_with(cpu::Microkernel microkernel) {
  return [=](const GemmArgs& args) { cpu::gemm(args, microkernel); };
}

// Layout 1 is wgrad's, and accumulates; 2 is forward's, with a bias.
void expect_products(const std::vector<GemmForm>& forms, at::ScalarType dtype,
                     const std::vector<int>& layouts, bool has_the_same_bits) {
  const int threads = at::get_num_threads();
  for (const auto& [rows, depth, columns] : {std::array<int64_t, 3>{1, 1, 1},
                                             {8, 7, 15},
                                             {101, 300, 273},
                                             {200, 513, 32},
                                             {40, 2100, 48},
                                             {700, 1100, 16},
                                             {7, 401, 1100}}) {
    for (const int layout : layouts) {
      const auto matrix = [&](int64_t height, int64_t width, bool by_columns) {
        return by_columns ? noise({width, height}, 1).to(dtype).t()
                          : noise({height, width}, 2).to(dtype);
      };
      const at::Tensor left = matrix(rows, depth, layout % 2 == 1);
      const at::Tensor right = matrix(depth, columns, layout >= 2);
      const at::Tensor bias = layout == 2 ? noise({columns}, 3) : at::Tensor();
      const at::Tensor before = noise({rows, columns}, 4);
      const at::Tensor expected = left.to(at::kDouble).mm(right.to(at::kDouble));
      if (layout == 1 || layout == 2) expected.add_(layout == 1 ? before : bias);
      at::Tensor first;
      for (const GemmForm& form : forms) {
        for (const int count : {1, 3}) {
          at::set_num_threads(count);
          const at::Tensor output = before.clone();
          form({left, right, output, bias, layout == 1 ? output : at::Tensor()});
          if (!first.defined()) first = output;
          EXPECT_TRUE(agree(output, expected)) << rows << ", " << layout;
          EXPECT_TRUE(!has_the_same_bits || output.equal(first)) << rows << ", " << layout;
        }
      }
    }
  }
  at::set_num_threads(threads);
}

TEST(CpuGemm, MultipliesAnyShapeWithTheSameBitsOnAnyThreadsAndInstructions) {
  if (!cpu::has_avx2()) GTEST_SKIP() << "needs AVX2";
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    expect_products({blocked_with(cpu::avx2_microkernel()), blocked_with(cpu::float_microkernel())},
                    dtype, {0, 1, 2, 3}, /*has_the_same_bits=*/true);
  }
}

TEST(CpuGemm, PacksAWgradsOperandsInPairs) {
  if (!cpu::has_avx2()) GTEST_SKIP() << "needs AVX2";
  const cpu::Microkernel slow{cpu::kMaxTileColumns, /*takes_pairs=*/true, multiply_pairs_slowly};
  expect_products({blocked_with(slow)}, at::kBFloat16, {1}, /*has_the_same_bits=*/true);
}

TEST(CpuGemm, MultipliesPairsByAvx512Bf16) {
  if (!cpu::has_avx512_bf16()) GTEST_SKIP() << "needs AVX-512 BF16";
  expect_products({blocked_with(cpu::avx512_bf16_microkernel())}, at::kBFloat16, {1},
                  /*has_the_same_bits=*/true);
}

// Without bfloat16 instructions, MKL emulates them.
TEST(CpuGemm, SumsBf16InFloatByMkl) {
  if (!at::hasMKL()) GTEST_SKIP() << "needs MKL";
  expect_products({[](const GemmArgs& args) { ASSERT_TRUE(cpu::try_mkl_gemm(args)); }},
                  at::kBFloat16, {0, 1, 2, 3}, /*has_the_same_bits=*/false);
}

TEST(CpuGemm, MultipliesAFewRowsAndGivesEachTheBitsThatItGetsAlone) {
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
