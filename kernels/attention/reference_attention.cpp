#include "kernels/attention/reference_attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>

#include <limits>

#include "utils/integers.h"

namespace braid {
namespace {

// Some queries of one sample, and all the keys that any of them sees.
struct ScoreTile {
  int64_t sample;
  Interval queries;
  Interval keys;
};

std::vector<ScoreTile> score_tiles(const Qkv& qkv, const AttentionOp& op,
                                   const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const int64_t past = k.size(2) - q.size(2);
  const bool is_banded = mask.is_causal && !mask.rows.defined();
  std::vector<ScoreTile> tiles;
  for (int64_t sample = 0; sample < q.size(0); ++sample) {
    for (int64_t begin = 0; begin < q.size(2); begin += kReferenceQueryBlock) {
      const int64_t end = std::min(begin + kReferenceQueryBlock, q.size(2));
      tiles.push_back(
          {sample,
           {begin, end},
           is_banded ? Interval{op.first_key(past + begin), past + end} : Interval{0, k.size(2)}});
    }
  }
  return tiles;
}

// Views of a [samples, heads, sequence, ...] tensor as [keys, GQA group, tokens, ...], so that keys
// broadcast.
struct TileViews {
  at::Tensor of_queries(const at::Tensor& headed) const { return part(headed, tile.queries); }
  at::Tensor of_keys(const at::Tensor& headed) const { return part(headed, tile.keys); }
  at::Tensor part(const at::Tensor& headed, Interval tokens) const {
    return headed[tile.sample].narrow(1, tokens.begin, tokens.size()).unflatten(0, {key_heads, -1});
  }

  ScoreTile tile;
  int64_t key_heads;
};

// Bool [queries, keys], true where a causal mask hides the key.
at::Tensor hidden_keys(const Qkv& qkv, const ScoreTile& tile, const AttentionOp& op,
                       const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const auto positions = [options = k.options().dtype(at::kLong)](Interval range, int64_t shift) {
    return at::arange(range.begin + shift, range.end + shift, options);
  };
  const at::Tensor keys = positions(tile.keys, 0);
  const at::Tensor queries =
      (mask.rows.defined() ? mask.rows.narrow(0, tile.queries.begin, tile.queries.size())
                           : positions(tile.queries, k.size(2) - q.size(2)))
          .unsqueeze(1);
  at::Tensor hidden = keys.gt(queries);
  if (op.window > 0) hidden.logical_or_(keys.le(queries.sub(op.window)));
  if (!mask.cu_seqlens.defined()) return hidden;
  const auto documents = [&, start = tile.sample * k.size(2)](const at::Tensor& places) {
    return at::bucketize(places.add(start).to(at::kInt), mask.cu_seqlens, /*out_int32=*/true,
                         /*right=*/true);
  };
  return hidden.logical_or_(documents(queries).ne(documents(keys)));
}

struct Scores {
  at::Tensor visible;    // minus infinity where masked
  at::Tensor cap_slope;  // the soft cap's derivative; undefined without one
};

Scores scores_of(const Qkv& qkv, const TileViews& views, const AttentionOp& op,
                 const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  Scores scores{views.of_queries(q)
                    .to(at::kFloat)
                    .matmul(views.of_keys(k).to(at::kFloat).mT())
                    .mul_(op.score_scale())};
  if (op.soft_cap > 0) {
    scores.cap_slope = scores.visible.div_(op.soft_cap).tanh_().square().neg_().add_(1);
    scores.visible.mul_(op.soft_cap);
  }
  if (mask.is_causal) {
    scores.visible.masked_fill_(hidden_keys(qkv, views.tile, op, mask),
                                -std::numeric_limits<double>::infinity());
  }
  return scores;
}

// With the shape of `headed`, and each token's heads side by side in memory.
at::Tensor zeros_by_token(const at::Tensor& headed, at::ScalarType dtype) {
  return headed.new_zeros(headed.transpose(1, 2).sizes(), dtype).transpose(1, 2);
}

}  // namespace

at::Tensor by_head(const at::Tensor& rows, GqaHeads heads) {
  return rows.unflatten(2, {-1, heads.size}).transpose(1, 2);
}

at::Tensor by_value_head(const at::Tensor& rows, GqaHeads heads) {
  return rows.unflatten(2, {-1, heads.value_size}).transpose(1, 2);
}

at::Tensor by_token(const at::Tensor& headed) { return headed.transpose(1, 2).flatten(2); }

AttentionOutput reference_attention(const Qkv& qkv, const AttentionOp& op,
                                    const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const at::Tensor output =
      by_value_head(q.new_zeros({q.size(0), q.size(2), q.size(1) * op.heads.value_size}), op.heads);
  const at::Tensor log_sum_exp = q.new_empty(q.sizes().slice(0, 3), at::kFloat);
  for (const ScoreTile& tile : score_tiles(qkv, op, mask)) {
    const TileViews views{tile, op.heads.keys};
    const at::Tensor scores = scores_of(qkv, views, op, mask).visible;
    views.of_queries(log_sum_exp).copy_(scores.logsumexp(-1));
    views.of_queries(output).copy_(scores.softmax(-1).matmul(views.of_keys(v).to(at::kFloat)));
  }
  return {by_token(output), log_sum_exp};
}

Qkv reference_attention_backward(const at::Tensor& gradient, const Qkv& qkv, const AttentionOp& op,
                                 const AttentionOutput& attended, const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const at::Tensor output = by_value_head(attended.output, op.heads);
  const at::Tensor dq = zeros_by_token(q, q.scalar_type());
  const at::Tensor dk = zeros_by_token(k, at::kFloat);
  const at::Tensor dv = zeros_by_token(v, at::kFloat);
  for (const ScoreTile& tile : score_tiles(qkv, op, mask)) {
    const TileViews views{tile, op.heads.keys};
    const at::Tensor dy = views.of_queries(gradient).to(at::kFloat);
    const auto [scores, cap_slope] = scores_of(qkv, views, op, mask);
    const at::Tensor probs =
        scores.sub_(views.of_queries(attended.log_sum_exp).unsqueeze(-1)).exp_();
    const at::Tensor d_scores = dy.matmul(views.of_keys(v).to(at::kFloat).mT())
                                    .sub_(dy.mul(views.of_queries(output)).sum(-1, true))
                                    .mul_(probs)
                                    .mul_(op.score_scale());
    if (cap_slope.defined()) d_scores.mul_(cap_slope);
    views.of_queries(dq).copy_(d_scores.matmul(views.of_keys(k).to(at::kFloat)));
    views.of_keys(dk).add_(d_scores.mT().matmul(views.of_queries(q).to(at::kFloat)).sum(1, true));
    views.of_keys(dv).add_(probs.mT().matmul(dy).sum(1, true));
  }
  return {dq, dk, dv};
}

}  // namespace braid
