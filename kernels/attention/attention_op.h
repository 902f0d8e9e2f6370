#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

namespace braid {

// The head counts and head_dim of grouped-query attention (GQA).
struct GqaHeads {
  int64_t queries;
  int64_t keys;  // key/value heads
  int64_t size;
  int64_t value_size = size;  // and the output's. Only latent attention's differs

  int64_t widest() const { return size > value_size ? size : value_size; }
};

// What an attention kernel computes: softmax(soft_cap(scale * Q K^T)) V, within a window.
struct AttentionOp {
  GqaHeads heads;
  int64_t window = 0;           // a query sees itself and window - 1 keys before; 0: all
  std::optional<double> scale;  // absent: 1 / sqrt(size)
  double soft_cap = 0;          // c makes a score c * tanh(score / c); 0: none

  double score_scale() const {
    return scale.value_or(1 / std::sqrt(static_cast<double>(heads.size)));
  }

  // The first key that the query at this position sees.
  int64_t first_key(int64_t query) const {
    return window > 0 ? std::max<int64_t>(query - window + 1, 0) : 0;
  }

  // The mean count of keys that the queries of one causal sequence see, as a continuous area.
  double mean_keys(int64_t length) const {
    const auto all = static_cast<double>(length);
    const double seen = window > 0 ? std::min(static_cast<double>(window), all) : all;
    return seen - seen * seen / (2 * all);
  }
};

// The reference form holds the scores of this many queries at a time.
inline constexpr int64_t kReferenceQueryBlock = 256;

}  // namespace braid
