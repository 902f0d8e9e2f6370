#include "kernels/attention/qk_norm.h"

#include <ATen/ATen.h>

#include "kernels/attention/full_qk_norm.h"
#include "runtime/model/rope.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

// `x` is [rows, heads, size], and `angles` [rows, 1, the pairs that turn].
at::Tensor textbook_norm_and_rope(const at::Tensor& x, const at::Tensor& weight,
                                  const at::Tensor& angles) {
  const at::Tensor normed = x * (x.square().mean(2, true) + 1e-3).rsqrt() * weight;
  const auto halves = normed.slice(2, 0, 2 * angles.size(2)).chunk(2, 2);
  return at::cat(
      {halves[0] * angles.cos() - halves[1] * angles.sin(),
       halves[1] * angles.cos() + halves[0] * angles.sin(), normed.slice(2, 2 * angles.size(2))},
      2);
}

TEST_P(Kernel, QkNormAndRope) {
  constexpr int64_t kRows = 71;
  const at::Tensor positions = at::arange(kRows).mul_(5).remainder_(64);
  for (const auto& [heads, fraction] : {std::pair{GqaHeads{3, 1, 6}, 1.0},
                                        {{4, 2, 16}, 1},
                                        {{33, 3, 64}, 1},
                                        {{4, 2, 16}, 0.25},
                                        {{2, 1, 64}, 0.5}}) {
    SCOPED_TRACE(heads.size);
    const std::vector<double> frequencies = Rope{1e4, {}, fraction}.frequencies(heads.size);
    const at::Tensor angles = positions.outer(at::tensor(frequencies)).unsqueeze(1);
    const std::vector counts{heads.queries, heads.keys, heads.keys};
    const at::Tensor packed = operand({kRows, (heads.queries + 2 * heads.keys) * heads.size}, 1, 2);
    const at::Tensor gradient = operand(packed.sizes(), 2);
    const QkNormArgs args{heads,
                          operand({heads.size}, 3),
                          operand({heads.size}, 4),
                          1e-3,
                          {rotary_table(64, frequencies, 1, device()), positions.to(device()),
                           heads.size - 2 * angles.size(2)}};
    const std::array leaves{exact(packed), exact(args.query_weight), exact(args.key_weight)};
    const auto x = leaves[0].view({kRows, -1, heads.size}).split_with_sizes(counts, 1);
    const at::Tensor y = at::cat({textbook_norm_and_rope(x[0], leaves[1], angles),
                                  textbook_norm_and_rope(x[1], leaves[2], angles), x[2]},
                                 1)
                             .flatten(1);
    y.backward(exact(gradient));

    const QkNormSaved saved = qk_norm_and_rope(kernels(), packed, args);
    EXPECT_TRUE(matches(packed, y));
    const auto dy = gradient.view({kRows, -1, heads.size}).split_with_sizes(counts, 1);
    const auto rows = [&](size_t i) { return dy[i].flatten(1).contiguous(); };
    const at::Tensor sums = at::ones({2, heads.size}, device());
    EXPECT_TRUE(
        matches(qk_norm_and_rope_backward(
                    kernels(), {{rows(0), rows(1), rows(2)}, sums[0], sums[1]}, saved, args),
                leaves[0].grad()));
    EXPECT_TRUE(agree(sums, at::stack({leaves[1].grad(), leaves[2].grad()}) + 1));
  }
}

TEST_P(Kernel, QkNormOverAllHeads) {
  constexpr int64_t kRows = 71;
  for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>{18, 6}, {64, 32}, {2112, 192}}) {
    const at::Tensor packed = operand({kRows, queries + 2 * keys}, 1, 2);
    const at::Tensor gradient = operand(packed.sizes(), 2);
    const FullQkNormArgs args{operand({queries}, 3), operand({keys}, 4), 1e-3};
    const std::array leaves{exact(packed), exact(args.query_weight), exact(args.key_weight)};
    const auto x = leaves[0].split_with_sizes({queries, keys, keys}, 1);
    const at::Tensor y = at::cat({at::rms_norm(x[0], queries, leaves[1], 1e-3),
                                  at::rms_norm(x[1], keys, leaves[2], 1e-3), x[2]},
                                 1);
    y.backward(exact(gradient));
    const QkNormSaved saved = full_qk_norm(kernels(), packed, args);
    EXPECT_TRUE(matches(packed, y));
    EXPECT_TRUE(agree(full_qk_norm_backward(kernels(), gradient, saved, args),
                      at::cat({leaves[1].grad(), leaves[2].grad()})));
    EXPECT_TRUE(matches(gradient, leaves[0].grad()));
  }
}

}  // namespace
}  // namespace braid::test
