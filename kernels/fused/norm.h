#pragma once

#include "kernels/fused/dropout.h"
#include "kernels/fused/lane.h"
#include "kernels/fused/math.h"

// LayerNorm if `centered`, else RMSNorm. A row's statistics are its mean (0 unless centered) and
// the inverse of its root mean square about that. Passes after a row's first read it from the
// cache.
namespace braid::fused {

struct NormForward {
  ResidualSum sum;  // if it has a residual, `input` is written from it first
  Element* input;
  const Element* weight;
  const Element* bias;  // null unless centered
  Element* output;
  float* statistics;
  int width;
  bool centered;
  float eps;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const int64_t start = row * width;
    const uint64_t key = sum.row_key(row);
    typename L::Floats partial{};
    lane.for_packs(width, [&](int column) {
      const auto x = sum.residual != nullptr ? sum.write<L>(input, start + column, key, column)
                                             : L::load(input, start + column);
      partial = centered ? L::map([&](int k) { return partial[k] + x[k]; })
                         : L::map([&](int k) { return partial[k] + x[k] * x[k]; });
    });
    const float moment = lane.sum(partial) / static_cast<float>(width);
    const float mean = centered ? moment : 0.0F;
    const float scale = 1 / sqrtf((centered ? variance(lane, start, mean) : moment) + eps);
    if (lane.leads()) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = scale;
    }
    lane.for_packs(width, [&](int column) {
      const auto x = L::load(input, start + column);
      const auto w = L::load(weight, column);
      const auto b = centered ? L::load(bias, column) : typename L::Floats{};
      L::store(output, start + column, [&](int k) { return (x[k] - mean) * scale * w[k] + b[k]; });
    });
  }

  template <class L>
  BRAID_HOST_DEVICE float variance(const L& lane, int64_t start, float mean) const {
    typename L::Floats partial{};
    lane.for_packs(width, [&](int column) {
      const auto x = L::load(input, start + column);
      partial = L::map([&](int k) { return partial[k] + (x[k] - mean) * (x[k] - mean); });
    });
    return lane.sum(partial) / static_cast<float>(width);
  }
};

struct NormBackward {
  const Element* input;
  const float* statistics;
  const Element* weight;
  const Element* bypass;  // the gradient that came around the norm; null: zeros
  Element* gradient;      // the output's, overwritten by the input's
  int width;
  bool centered;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const int64_t start = row * width;
    const float mean = statistics[2 * row];
    const float scale = statistics[2 * row + 1];
    typename L::Floats plain{};
    typename L::Floats projected{};
    lane.for_packs(width, [&](int column) {
      const auto x = L::load(input, start + column);
      const auto dy = L::load(gradient, start + column);
      const auto w = L::load(weight, column);
      plain = L::map([&](int k) { return plain[k] + dy[k] * w[k]; });
      projected = L::map([&](int k) { return projected[k] + dy[k] * w[k] * (x[k] - mean); });
    });
    const float offset = centered ? lane.sum(plain) / static_cast<float>(width) : 0.0F;
    const float slope = lane.sum(projected) * scale * scale / static_cast<float>(width);
    lane.for_packs(width, [&](int column) {
      const auto x = L::load(input, start + column);
      const auto dy = L::load(gradient, start + column);
      const auto w = L::load(weight, column);
      const auto other = bypass != nullptr ? L::load(bypass, start + column) : typename L::Floats{};
      L::store(gradient, start + column, [&](int k) {
        return other[k] + scale * (dy[k] * w[k] - offset - (x[k] - mean) * slope);
      });
    });
  }
};

// Sums the weight's and the bias's gradients over a strip of rows. Strips, not atomics, so that the
// copies of a norm on the tensor ranks get the same bits.
struct NormParameterGradients {
  static constexpr int kStripRows = 32;

  const Element* input;
  const float* statistics;
  const Element* gradient;
  float* partial_sums;  // [strips, centered ? 2 : 1, width]
  int64_t rows;
  int width;
  bool centered;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t strip) const {
    const int64_t first = strip * kStripRows;
    const int64_t end = first + kStripRows < rows ? first + kStripRows : rows;
    lane.for_packs(width, [&](int column) {
      typename L::Floats for_weight{};
      typename L::Floats for_bias{};
      for (int64_t row = first; row < end; ++row) {
        const auto x = L::load(input, row * width + column);
        const auto dy = L::load(gradient, row * width + column);
        const float mean = statistics[2 * row];
        const float scale = statistics[2 * row + 1];
        for_weight = L::map([&](int k) { return for_weight[k] + dy[k] * (x[k] - mean) * scale; });
        for_bias = L::map([&](int k) { return for_bias[k] + dy[k]; });
      }
      const int64_t at = strip * (centered ? 2 : 1) * width + column;
      L::store(partial_sums, at, [&](int k) { return for_weight[k]; });
      if (centered) L::store(partial_sums, at + width, [&](int k) { return for_bias[k]; });
    });
  }
};

}  // namespace braid::fused
