#include "kernels/attention/reference_attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <limits>

namespace braid {
namespace {

// One sample in float, as [keys, GQA group, sequence, size], so that keys broadcast.
at::Tensor grouped(const at::Tensor& headed, int64_t sample, GqaHeads heads) {
  return headed[sample].to(at::kFloat).unflatten(0, {heads.keys, -1});
}

double score_scale(GqaHeads heads) { return 1 / std::sqrt(static_cast<double>(heads.size)); }

// Bool [queries, keys], true where masked, for one sample. Undefined if nothing is masked.
at::Tensor hidden_keys(const at::Tensor& keys, int64_t sample, const AttentionMask& mask) {
  if (!mask.is_causal) return {};
  const int64_t length = keys.size(2);
  const at::Tensor places = at::arange(length, keys.options().dtype(at::kLong));
  const at::Tensor rows = mask.rows.defined() ? mask.rows : places;
  at::Tensor future = places.gt(rows.unsqueeze(1));
  if (!mask.cu_seqlens.defined()) return future;
  const at::Tensor tokens =
      at::arange(sample * length, (sample + 1) * length, mask.cu_seqlens.options());
  const at::Tensor owners =
      at::bucketize(tokens, mask.cu_seqlens, /*out_int32=*/true, /*right=*/true);
  return future.logical_or_(owners.index_select(0, rows).unsqueeze(1).ne(owners));
}

at::Tensor visible_scores(const at::Tensor& queries, const at::Tensor& keys, GqaHeads heads,
                          const at::Tensor& hidden) {
  at::Tensor scores = queries.matmul(keys.mT()).mul_(score_scale(heads));
  if (hidden.defined()) scores.masked_fill_(hidden, -std::numeric_limits<double>::infinity());
  return scores;
}

}  // namespace

at::Tensor by_head(const at::Tensor& rows, GqaHeads heads) {
  return rows.unflatten(2, {-1, heads.size}).transpose(1, 2);
}

at::Tensor by_token(const at::Tensor& headed) { return headed.transpose(1, 2).flatten(2); }

AttentionOutput reference_attention(const Qkv& qkv, GqaHeads heads, const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> lses;
  for (int64_t i = 0; i < q.size(0); ++i) {
    const at::Tensor scores =
        visible_scores(grouped(q, i, heads), grouped(k, i, heads), heads, hidden_keys(k, i, mask));
    lses.push_back(scores.logsumexp(-1).flatten(0, 1));
    outputs.push_back(scores.softmax(-1).matmul(grouped(v, i, heads)).flatten(0, 1));
  }
  return {by_token(at::stack(outputs)).to(q.scalar_type()), at::stack(lses)};
}

Qkv reference_attention_backward(const at::Tensor& gradient, const Qkv& qkv, GqaHeads heads,
                                 const AttentionOutput& attended, const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const at::Tensor output = by_head(attended.output, heads);
  const at::Tensor log_sum_exp = attended.log_sum_exp.unsqueeze(-1);
  std::vector<at::Tensor> dq;
  std::vector<at::Tensor> dk;
  std::vector<at::Tensor> dv;
  for (int64_t i = 0; i < q.size(0); ++i) {
    const at::Tensor queries = grouped(q, i, heads);
    const at::Tensor keys = grouped(k, i, heads);
    const at::Tensor dy = grouped(gradient, i, heads);
    const at::Tensor probs = visible_scores(queries, keys, heads, hidden_keys(k, i, mask))
                                 .sub_(grouped(log_sum_exp, i, heads))
                                 .exp_();
    const at::Tensor d_probs = dy.matmul(grouped(v, i, heads).mT());
    const at::Tensor d_scores = d_probs.sub_(dy.mul(grouped(output, i, heads)).sum(-1, true))
                                    .mul_(probs)
                                    .mul_(score_scale(heads));
    dq.push_back(d_scores.matmul(keys).flatten(0, 1));
    dk.push_back(d_scores.mT().matmul(queries).sum(1));
    dv.push_back(probs.mT().matmul(dy).sum(1));
  }
  return {at::stack(dq), at::stack(dk), at::stack(dv)};
}

}  // namespace braid
