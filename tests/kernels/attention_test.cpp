#include "kernels/attention/attention.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/block_diag.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <cmath>

#include "kernels/attention/cpu_attention.h"
#include "kernels/attention/kv_cache_attention.h"
#include "kernels/attention/merge.h"
#include "kernels/attention/sinks.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

int64_t packed_width(GqaHeads heads) {
  return (heads.queries + heads.keys) * heads.size + heads.keys * heads.value_size;
}

// The output and the log-sum-exp. `visible` is 1 where a query sees a key.
std::pair<at::Tensor, at::Tensor> textbook_attention(const at::Tensor& x, const AttentionOp& op,
                                                     const at::Tensor& visible) {
  const GqaHeads heads = op.heads;
  const int64_t width = (heads.queries + heads.keys) * heads.size;
  auto parts = x.slice(2, 0, width)
                   .unflatten(2, {-1, heads.size})
                   .transpose(1, 2)
                   .split_with_sizes({heads.queries, heads.keys}, 1);
  parts.push_back(x.slice(2, width).unflatten(2, {heads.keys, -1}).transpose(1, 2));
  const auto for_each_query = [&](const at::Tensor& t) {
    return t.repeat_interleave(heads.queries / heads.keys, 1);
  };
  at::Tensor scores =
      parts[0].matmul(for_each_query(parts[1]).mT()) * op.scale.value_or(1 / std::sqrt(heads.size));
  if (op.soft_cap > 0) scores = op.soft_cap * (scores / op.soft_cap).tanh();
  scores = scores + (op.window > 0 ? visible.triu(1 - op.window) : visible).log();
  return {scores.softmax(-1).matmul(for_each_query(parts[2])).transpose(1, 2).flatten(2),
          scores.logsumexp(-1)};
}

TEST_P(Kernel, Attention) {
  const auto causal = [](int64_t length) { return at::ones({length, length}).tril(); };
  const at::Tensor isolated = at::stack({at::block_diag({causal(1), causal(30), causal(39)}),
                                         at::block_diag({causal(69), causal(1)})})
                                  .unsqueeze(1);
  const at::Tensor padded = at::tensor({0, 1, 31, 70, 139, 140, 140, 140}, at::kInt).to(device());
  const at::Tensor bounds = padded.is_cuda() ? padded : padded.slice(0, 0, -2);
  for (const auto& [visible, cu_seqlens] :
       {std::pair{causal(70), at::Tensor()}, {isolated, bounds}}) {
    for (const AttentionOp& op : {AttentionOp{{4, 4, 64}},
                                  {{6, 2, 16}},
                                  {{3, 1, 6}},
                                  {{2, 1, 128}},
                                  {{2, 1, 256}},
                                  {{4, 2, 16}, 9, 0.4},
                                  {{2, 1, 256}, 33},
                                  {{3, 1, 6}, 2},
                                  {{2, 2, 32}, 0, {}, 1.5},
                                  {{2, 2, 192, 128}},
                                  {{2, 2, 8, 24}}}) {
      const GqaHeads heads = op.heads;
      SCOPED_TRACE(testing::Message() << heads.size << (cu_seqlens.defined() ? ", isolated" : ""));
      const at::Tensor packed = operand({2, 70, packed_width(heads)}, 1);
      const at::Tensor gradient = operand({2, 70, heads.queries * heads.value_size}, 2);
      const at::Tensor x = exact(packed);
      const auto [y, log_sum_exp] = textbook_attention(x, op, visible);
      y.backward(exact(gradient));

      for (const bool deterministic : {true, false}) {  // on a GPU, another library for each
        at::globalContext().setDeterministicAlgorithms(deterministic, /*warn_only=*/false);
        const AttentionOutput attended = attention_forward(kernels(), packed, op, cu_seqlens, 69);
        EXPECT_TRUE(matches(attended.output, y));
        EXPECT_TRUE(matches(attended.log_sum_exp.to(dtype()), log_sum_exp));
        const auto [dq, dk, dv] =
            attention_backward(kernels(), gradient, packed, op, attended, cu_seqlens, 69);
        EXPECT_TRUE(matches(at::cat({dq, dk, dv}, 2), x.grad()));
      }
    }
  }
}

TEST(CpuAttention, SpansSeveralPanelsAndKeyBlocksOnEachMicrokernel) {
  if (!cpu::has_avx2()) GTEST_SKIP() << "needs AVX2";
  constexpr int64_t kLength = 229;
  for (const AttentionOp& op : {AttentionOp{{4, 2, 32}},
                                {{1, 1, 80}},
                                {{2, 2, 48, 32}},
                                {{2, 1, 16, 80}},
                                {{4, 2, 32}, 1},
                                {{2, 1, 16}, 17},
                                {{2, 1, 16}, 150, 0.1, 2}}) {
    const GqaHeads heads = op.heads;
    const at::Tensor packed = noise({2, kLength, packed_width(heads)}, 1).mul_(2);
    const at::Tensor gradient = noise({2, kLength, heads.queries * heads.value_size}, 2);
    const at::Tensor x = packed.to(at::kDouble).requires_grad_();
    const auto [y, log_sum_exp] = textbook_attention(x, op, at::ones({kLength, kLength}).tril());
    y.backward(gradient.to(at::kDouble));
    const int64_t width = heads.queries * heads.size;
    const SplitQkv input{packed.slice(2, 0, width), packed.slice(2, width)};
    for (const cpu::Microkernel& microkernel :
         {cpu::avx2_microkernel(), cpu::float_microkernel()}) {
      const AttentionOutput attended = cpu::attention(input, op, {}, microkernel);
      const auto [dq, dk, dv] =
          cpu::attention_backward(gradient, input, op, attended, {}, microkernel);
      EXPECT_TRUE(agree(attended.output, y));
      EXPECT_TRUE(agree(attended.log_sum_exp, log_sum_exp));
      EXPECT_TRUE(agree(at::cat({dq, dk, dv}, 2), x.grad()));
    }
  }
}

// As under a halo. The length spans two of the reference form's blocks of queries.
TEST_P(Kernel, AttentionOfTheLastQueriesWithinAWindow) {
  constexpr int64_t kLength = 340;
  constexpr int64_t kPast = 50;
  for (const AttentionOp& op : {AttentionOp{{4, 2, 16}, 30}, {{2, 1, 6}, 70}}) {
    const int64_t width = op.heads.queries * op.heads.size;
    const at::Tensor packed = operand({2, kLength, 2 * width}, 1);
    const at::Tensor gradient = operand({2, kLength - kPast, width}, 2);
    const at::Tensor x = exact(packed);
    const at::Tensor y =
        textbook_attention(x, op, at::ones({kLength, kLength}).tril()).first.slice(1, kPast);
    y.backward(exact(gradient));
    const SplitQkv input{packed.slice(1, kPast).slice(2, 0, width), packed.slice(2, width)};
    const AttentionOutput attended = attention_forward(kernels(), input, op, {});
    EXPECT_TRUE(matches(attended.output, y));
    const auto [dq, dk, dv] = attention_backward(kernels(), gradient, input, op, attended, {});
    EXPECT_TRUE(matches(dq, x.grad().slice(1, kPast).slice(2, 0, width)));
    EXPECT_TRUE(matches(at::cat({dk, dv}, 2), x.grad().slice(2, width)));
  }
}

TEST_P(Kernel, AttentionSinks) {
  for (const int64_t size : {6, 64, 256}) {
    const AttentionOutput attended{operand({2, 9, 5 * size}, 1), noise({2, 5, 9}, 2).to(device())};
    const at::Tensor sinks = operand({5}, 3, 2);
    const at::Tensor gradient = operand({2, 9, 5 * size}, 4);
    const at::Tensor leaf = exact(sinks);
    const at::Tensor both =
        at::stack({exact(attended.log_sum_exp), leaf.view({5, 1}).expand({2, 5, 9})});
    const at::Tensor y =
        exact(attended.output) * both.softmax(0)[0].transpose(1, 2).repeat_interleave(size, 2);
    y.backward(exact(gradient));
    add_sinks(kernels(), attended, sinks);
    EXPECT_TRUE(matches(attended.output, y));
    EXPECT_TRUE(agree(attended.log_sum_exp, both.logsumexp(0)));
    EXPECT_TRUE(
        matches(sink_gradients(kernels(), gradient, attended, sinks).to(dtype()), leaf.grad()));
  }
}

TEST_P(Kernel, MergesAttentionOverTwoSetsOfKeys) {
  for (const int64_t size : {3, 16, 256}) {
    const at::Tensor output = noise({2, 9, 5 * size}, 1).to(device());
    const at::Tensor log_sum_exp = noise({2, 5, 9}, 2).mul_(30).to(device()).transpose(1, 2);
    const AttentionOutput further{operand({2, 4, 5 * size}, 3),
                                  noise({2, 5, 4}, 4).mul_(30).to(device())};
    const auto middle = [](const at::Tensor& tensor) { return tensor.slice(1, 3, 7); };
    const at::Tensor expected = exact(output).detach();
    const at::Tensor expected_sums = exact(log_sum_exp).detach();
    const at::Tensor both =
        at::stack({middle(expected_sums), exact(further.log_sum_exp).detach().transpose(1, 2)});
    const at::Tensor outputs = at::stack({middle(expected), exact(further.output).detach()});
    middle(expected).copy_(outputs.mul(both.softmax(0).repeat_interleave(size, 3)).sum(0));
    middle(expected_sums).copy_(both.logsumexp(0));
    merge_attention(kernels(), middle(output), middle(log_sum_exp), further);
    EXPECT_TRUE(agree(output, expected)) << size;
    EXPECT_TRUE(agree(log_sum_exp, expected_sums)) << size;
  }
}

TEST(AttentionBackends, FollowTheCardTheVersionAndTheShape) {
  EXPECT_TRUE(prefers_cudnn(90, 91900, 128));
  EXPECT_TRUE(prefers_cudnn(100, 91501, 64));
  EXPECT_FALSE(prefers_cudnn(90, 91500, 128));
  EXPECT_FALSE(prefers_cudnn(90, 91900, 256));
  for (const int capability : {80, 86, 89, 120}) EXPECT_FALSE(prefers_cudnn(capability, 91900, 64));
  for (const int capability : {86, 89, 120}) {
    EXPECT_TRUE(supports_flash(capability, 192) && supports_flash(capability, 232));
    EXPECT_FALSE(supports_flash(capability, 200) || supports_flash(capability, 224));
  }
  EXPECT_TRUE(supports_flash(80, 224) && supports_flash(90, 224));
  EXPECT_TRUE(supports_cudnn(/*is_causal=*/true, 192) && supports_cudnn(/*is_causal=*/false, 256));
  EXPECT_FALSE(supports_cudnn(/*is_causal=*/false, 192));
}

TEST_P(Kernel, AttentionOverKvCaches) {
  using Lengths = std::vector<std::pair<int64_t, int64_t>>;  // {total length, query_len}
  for (const Lengths& lengths : {Lengths{{70, 1}}, Lengths{{1, 1}, {300, 1}, {17, 1}},
                                 Lengths{{9, 9}, {33, 1}, {200, 65}, {2, 1}}}) {
    for (const AttentionOp& op : {AttentionOp{{4, 4, 64}},
                                  {{6, 2, 16}},
                                  {{3, 1, 6}},
                                  {{4, 2, 16}, 12, 0.4},
                                  {{3, 1, 6}, 40, {}, 1.5}}) {
      const GqaHeads heads = op.heads;
      const int64_t query_width = heads.queries * heads.size;
      std::vector<CachedSequence> sequences;
      std::vector<at::Tensor> wholes;
      std::vector<at::Tensor> ends;
      std::vector<at::Tensor> expected;
      // Two buffers, with gaps, each filled from its end.
      const at::Tensor blank =
          at::full({400, 2 * heads.keys * heads.size}, NAN).to(device(), dtype());
      std::array free_space{blank.clone(), blank};
      for (const auto& [length, query_len] : lengths) {
        wholes.push_back(operand({1, length, query_width + 2 * heads.keys * heads.size}, length));
        ends.push_back(wholes.back().slice(1, -query_len));
        at::Tensor& space = free_space.at(sequences.size() == 2 ? 1 : 0);
        sequences.push_back(
            {space.slice(0, -length).copy_(wholes.back()[0].slice(1, query_width)), query_len});
        space = space.slice(0, 0, -length - 3);
        sequences.back().cache.slice(0, -query_len).fill_(NAN);
        const at::Tensor visible = at::ones({length, length}).tril();
        expected.push_back(
            textbook_attention(exact(wholes.back()), op, visible).first.slice(1, -query_len));
      }
      const at::Tensor output =
          kv_cache_attention(kernels(), at::cat(ends, 1), op, {sequences, group_caches(sequences)})
              .output;
      EXPECT_TRUE(matches(output, at::cat(expected, 1))) << sequences.size() << ", " << heads.size;
      for (size_t i = 0; i < sequences.size(); ++i)
        EXPECT_TRUE(sequences[i].cache.equal(wholes[i][0].slice(1, query_width)));
    }
  }
}

}  // namespace
}  // namespace braid::test
