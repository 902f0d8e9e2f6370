#pragma once

#include "kernels/fused/lane.h"
#include "kernels/fused/math.h"

// The fused MoE kernels of kernels/experts.h.
namespace braid::fused {

struct WeightedSwiglu {
  const Element* input;  // a row is `width` gates, then as many values
  const float* weights;
  Element* output;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const float weight = weights[row];
    lane.for_packs(width, [&](int column) {
      const auto gate = L::load(input, 2 * row * width + column);
      const auto value = L::load(input, (2 * row + 1) * width + column);
      L::store(output, row * width + column,
               [&](int k) { return gate[k] * sigmoid(gate[k]) * value[k] * weight; });
    });
  }
};

struct WeightedSwigluBackward {
  Element* input;  // becomes its own gradient
  const float* weights;
  const Element* gradient;
  float* weight_gradients;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const float weight = weights[row];
    typename L::Floats sums{};
    lane.for_packs(width, [&](int column) {
      const int64_t gates_at = 2 * row * width + column;
      const auto gate = L::load(input, gates_at);
      const auto value = L::load(input, gates_at + width);
      const auto dy = L::load(gradient, row * width + column);
      const auto open = L::map([&](int k) { return sigmoid(gate[k]); });
      sums = L::map([&](int k) { return sums[k] + dy[k] * gate[k] * open[k] * value[k]; });
      L::store(input, gates_at, [&](int k) {
        return weight * dy[k] * value[k] * open[k] * (1 + gate[k] * (1 - open[k]));
      });
      L::store(input, gates_at + width, [&](int k) { return weight * dy[k] * gate[k] * open[k]; });
    });
    const float sum = lane.sum(sums);
    if (lane.is_leader()) weight_gradients[row] = sum;
  }
};

// Each token gathers its rows, so it needs no atomics and is deterministic.
struct UnpermuteSum {
  const Element* rows;
  const int64_t* places;  // [tokens, top_k]
  Element* sums;
  int top_k;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t token) const {
    lane.for_packs(width, [&](int column) {
      typename L::Floats sum{};
      for (int choice = 0; choice < top_k; ++choice) {
        const auto term = L::load(rows, places[token * top_k + choice] * width + column);
        sum = L::map([&](int k) { return sum[k] + term[k]; });
      }
      L::store(sums, token * width + column, [&](int k) { return sum[k]; });
    });
  }
};

}  // namespace braid::fused
