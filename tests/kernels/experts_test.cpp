#include "kernels/experts.h"

#include <ATen/ATen.h>

#include "kernels/gemm/grouped_gemm.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

TEST_P(Kernel, WeightedSwiglu) {
  for (const int64_t width : kWidths) {
    const at::Tensor input = operand({35, 2 * width}, 1, 3);
    const at::Tensor gradient = operand({35, width}, 2);
    const at::Tensor weights = noise({35}, 3).to(device());
    const at::Tensor x = exact(input);
    const at::Tensor w = exact(weights);
    const at::Tensor y = at::silu(x.slice(1, 0, width)) * x.slice(1, width) * w.unsqueeze(1);
    y.backward(exact(gradient));
    EXPECT_TRUE(matches(weighted_swiglu(kernels(), input, weights), y)) << width;
    EXPECT_TRUE(matches(weighted_swiglu_backward(kernels(), input, weights, gradient), w.grad()))
        << width;
    EXPECT_TRUE(matches(input, x.grad())) << width;
  }
}

TEST_P(Kernel, UnpermuteSum) {
  for (const int64_t width : kWidths) {
    const at::Tensor rows = operand({33, width}, 1);
    const at::Tensor order = noise({33}, 2).argsort();
    EXPECT_TRUE(matches(unpermute_sum(kernels(), rows, order.view({11, 3}).to(device())),
                        exact(rows).index_select(0, order).view({11, 3, width}).sum(1)))
        << width;
  }
}

TEST_P(Kernel, GroupedGemmsTakeEmptyAndUnevenGroups) {
  const at::Tensor owners = at::repeat_interleave(at::tensor({0L, 5L, 0L, 70L, 1L, 0L}));
  const GroupOffsets groups(at::tensor({0, 5, 5, 75, 76, 76}).to(device()));
  for (const int64_t width : {37, 64}) {
    const at::Tensor rows = operand({76, width}, 1);
    const at::Tensor matrices = operand({6, 48, width}, 2);
    const at::Tensor gradient = operand({76, 48}, 3);
    const at::Tensor x = exact(rows);
    const at::Tensor w = exact(matrices);
    const at::Tensor y = w.index_select(0, owners).bmm(x.unsqueeze(2)).squeeze(2);
    y.backward(exact(gradient));
    EXPECT_TRUE(matches(grouped_gemm(kernels(), rows, matrices.mT(), groups), y));
    EXPECT_TRUE(matches(grouped_gemm(kernels(), gradient, matrices, groups), x.grad()));
    const at::Tensor sums = at::ones(matrices.sizes(), device());
    accumulate_grouped_wgrad(kernels(), sums, gradient, rows, groups);
    EXPECT_TRUE(matches(sums, w.grad() + 1));
  }
}

}  // namespace
}  // namespace braid::test
