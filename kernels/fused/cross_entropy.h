#pragma once

#include <cfloat>

#include "kernels/fused/lane.h"
#include "kernels/fused/math.h"

namespace braid::fused {

// A vocabulary shard's logits: `tokens` columns from id `first_token`, then padding.
struct LogitRows {
  Element* data;
  const int64_t* labels;  // negative: masked
  int64_t first_token;
  int tokens;
  int width;
  const float* weights;  // of the rows' losses; null: 1 / token_count
  float z_coefficient;
  float* z_squares;  // may be null
  float soft_cap;    // 0: none

  // Enough loads in flight for one block to fill an SM's share of the bandwidth.
  static constexpr int kPacksAhead = 4;

  // The label's column, or -1 if it is not in this shard.
  BRAID_HOST_DEVICE int label_column(int64_t row) const {
    const int64_t column = labels[row] - first_token;
    return column >= 0 && column < tokens ? static_cast<int>(column) : -1;
  }

  template <class L>
  BRAID_HOST_DEVICE float log_sum_exp(const L& lane, int64_t row) const {
    return soft_cap > 0 ? log_sum_exp_of<true>(lane, row) : log_sum_exp_of<false>(lane, row);
  }

  // Here and below, a test of the cap within the loops would slow them by an eighth.
  template <bool kIsCapped, class L>
  BRAID_HOST_DEVICE float log_sum_exp_of(const L& lane, int64_t row) const {
    if constexpr (L::kIsAlone) return two_pass_log_sum_exp<kIsCapped>(lane, row);
    return online_log_sum_exp<kIsCapped>(lane, row);
  }

  BRAID_HOST_DEVICE float capped(float logit) const {
    return soft_cap * hyperbolic_tangent(logit * (1 / soft_cap));
  }

  template <bool kIsCapped, class L>
  BRAID_HOST_DEVICE L::Floats load_capped(int64_t row, int column) const {
    const auto x = L::load(data, row * width + column);
    if constexpr (kIsCapped) return L::map([&](int k) { return capped(x[k]); });
    return x;
  }

  template <bool kIsCapped, class L>
  BRAID_HOST_DEVICE L::Floats load(int64_t row, int column) const {
    const auto loaded = load_capped<kIsCapped, L>(row, column);
    return L::map([&](int k) { return column + k < tokens ? loaded[k] : -FLT_MAX; });
  }

  // For a CPU, whose cache holds the row, and on which each pack's own maximum would be slow.
  template <bool kIsCapped, class L>
  BRAID_HOST_DEVICE float two_pass_log_sum_exp(const L& lane, int64_t row) const {
    auto maxes = L::map([](int) { return -FLT_MAX; });
    lane.for_packs(tokens, [&](int column) {
      const auto x = load<kIsCapped, L>(row, column);
      maxes = L::map([&](int k) { return larger(x[k], maxes[k]); });
    });
    const float row_max = L::max_of_pack(maxes);
    typename L::Floats sums{};
    lane.for_packs(tokens, [&](int column) {
      const auto x = load<kIsCapped, L>(row, column);
      sums = L::map([&](int k) { return sums[k] + exponential(x[k] - row_max); });
    });
    return row_max + logf(lane.sum(sums));
  }

  // Online softmax: each lane keeps a running maximum, and a sum of exponentials relative to it.
  template <bool kIsCapped, class L>
  BRAID_HOST_DEVICE float online_log_sum_exp(const L& lane, int64_t row) const {
    float lane_max = -FLT_MAX;
    typename L::Floats sums{};
    lane.for_packs(tokens, [&](int column) {
      const int ahead = column + kPacksAhead * lane.team.size() * L::kWidth;
      if (ahead < tokens) L::prefetch(data, row * width + ahead);
      const auto x = load<kIsCapped, L>(row, column);
      const float pack_max = L::max_of_pack(x);
      if (pack_max > lane_max) {
        const float shrink = exponential(lane_max - pack_max);
        sums = L::map([&](int k) { return sums[k] * shrink; });
        lane_max = pack_max;
      }
      sums = L::map([&](int k) { return sums[k] + exponential(x[k] - lane_max); });
    });
    const float row_max = lane.team.max(lane_max);
    const float shrink = exponential(lane_max - row_max);
    return row_max + logf(lane.sum(L::map([&](int k) { return sums[k] * shrink; })));
  }

  template <class L>
  BRAID_HOST_DEVICE float label_logit(int64_t row) const {
    const int label = label_column(row);
    const float logit = label >= 0 ? L::load_one(data, row * width + label) : 0.0F;
    return soft_cap > 0 ? capped(logit) : logit;
  }

  // Overwrites the logits with (softmax - one hot) / token_count, and the padding with zeros. It
  // begins at the row's end, which log_sum_exp() has read last and so left in the cache.
  template <class L>
  BRAID_HOST_DEVICE void write_gradient(const L& lane, int64_t row, float lse,
                                        float token_count) const {
    soft_cap > 0 ? write_gradient_of<true>(lane, row, lse, token_count)
                 : write_gradient_of<false>(lane, row, lse, token_count);
  }

  template <bool kIsCapped, class L>
  BRAID_HOST_DEVICE void write_gradient_of(const L& lane, int64_t row, float lse,
                                           float token_count) const {
    const int label = label_column(row);
    const float weight = labels[row] < 0 ? 0.0F : 1 / token_count;
    const float of_label = weights != nullptr ? weights[row] * token_count : 1.0F;
    const float of_softmax = of_label + 2 * z_coefficient * lse;
    if (z_squares != nullptr && lane.is_leader())
      z_squares[row] = labels[row] < 0 ? 0.0F : lse * lse;
    lane.for_packs(width, [&](int from_end) {
      const int column = width - L::kWidth - from_end;
      const int ahead = column - lane.team.size() * L::kWidth;
      if (ahead >= 0) L::prefetch(data, row * width + ahead);
      const auto x = load_capped<kIsCapped, L>(row, column);
      L::store(data, row * width + column, [&](int k) {
        float error =
            exponential(x[k] - lse) * of_softmax - (column + k == label ? of_label : 0.0F);
        if constexpr (kIsCapped) error *= 1 - x[k] * x[k] * (1 / (soft_cap * soft_cap));
        return column + k < tokens ? error * weight : 0.0F;
      });
    });
  }
};

struct LossStatistics {
  LogitRows logits;
  float* log_sum_exp;
  float* label_logit;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const float lse = logits.log_sum_exp(lane, row);
    if (!lane.is_leader()) return;
    log_sum_exp[row] = lse;
    label_logit[row] = logits.label_logit<L>(row);
  }
};

struct LossGradient {
  LogitRows logits;
  const float* log_sum_exp;
  const float* token_count;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    logits.write_gradient(lane, row, log_sum_exp[row], *token_count);
  }
};

// Both phases, for a rank that has the whole vocabulary. With few enough `teams`, the rows in
// flight stay in L2 between them.
struct CrossEntropy {
  LogitRows logits;
  const float* token_count;
  float* losses;
  int64_t rows;
  int64_t teams;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    for (int64_t row = team; row < rows; row += teams) run(lane, row);
  }

  template <class L>
  BRAID_HOST_DEVICE void run(const L& lane, int64_t row) const {
    // Broadcast before the other reductions, so that no lane overwrites the logit unread.
    const float label_logit = lane.team.sum(lane.is_leader() ? logits.label_logit<L>(row) : 0.0F);
    const float lse = logits.log_sum_exp(lane, row);
    if (lane.is_leader()) losses[row] = logits.labels[row] < 0 ? 0.0F : lse - label_logit;
    logits.write_gradient(lane, row, lse, *token_count);
  }
};

}  // namespace braid::fused
