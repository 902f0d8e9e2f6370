#pragma once

#include <cfloat>

#include "kernels/fused/lane.h"
#include "kernels/fused/math.h"

namespace braid::fused {

// Rows of logits for tokens first_token to first_token + tokens - 1, and then padding.
struct LogitRows {
  Element* data;
  const int64_t* labels;  // negative: masked
  int64_t first_token;
  int tokens;
  int width;

  // The label's column, or -1 if it is not in this shard.
  BRAID_HOST_DEVICE int label_column(int64_t row) const {
    const int64_t column = labels[row] - first_token;
    return column >= 0 && column < tokens ? static_cast<int>(column) : -1;
  }
};

// One pass: each lane keeps a running maximum, and its sum of exponentials relative to that.
struct LossStatistics {
  LogitRows logits;
  float* log_sum_exp;
  float* label_logit;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const int64_t start = row * logits.width;
    float peak = -FLT_MAX;
    typename L::Floats sums{};
    lane.for_packs(logits.tokens, [&](int column) {
      const auto loaded = L::load(logits.data, start + column);
      const auto x =
          L::map([&](int k) { return column + k < logits.tokens ? loaded[k] : -FLT_MAX; });
      float pack_peak = x[0];
      for (int k = 1; k < L::kWidth; ++k) pack_peak = larger(pack_peak, x[k]);
      if (pack_peak > peak) {
        const float shrink = exponential(peak - pack_peak);
        sums = L::map([&](int k) { return sums[k] * shrink; });
        peak = pack_peak;
      }
      sums = L::map([&](int k) { return sums[k] + exponential(x[k] - peak); });
    });
    const float row_peak = lane.team.max(peak);
    const float shrink = exponential(peak - row_peak);
    const float total = lane.sum(L::map([&](int k) { return sums[k] * shrink; }));
    if (lane.leads()) {
      const int label = logits.label_column(row);
      log_sum_exp[row] = row_peak + logf(total);
      label_logit[row] = label >= 0 ? L::load_one(logits.data, start + label) : 0.0F;
    }
  }
};

// Overwrites the logits with (softmax - one hot) / token_count, and the padding with zeros.
struct LossGradient {
  LogitRows logits;
  const float* log_sum_exp;
  const float* token_count;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const int64_t start = row * logits.width;
    const int label = logits.label_column(row);
    const float normaliser = log_sum_exp[row];
    const float weight = logits.labels[row] < 0 ? 0.0F : 1 / *token_count;
    lane.for_packs(logits.width, [&](int column) {
      const auto x = L::load(logits.data, start + column);
      L::store(logits.data, start + column, [&](int k) {
        const float error = exponential(x[k] - normaliser) - (column + k == label ? 1.0F : 0.0F);
        return column + k < logits.tokens ? error * weight : 0.0F;
      });
    });
  }
};

}  // namespace braid::fused
