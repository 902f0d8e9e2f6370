#pragma once

#include "kernels/fused/lane.h"
#include "kernels/fused/math.h"

namespace braid::fused {

// GELU's tanh form is x * sigmoid(u), with u = kGeluLinear * x + kGeluCubic * x^3.
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

BRAID_HOST_DEVICE float gelu_gate(float x) {
  return sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
}

struct GeluForward {
  const Element* input;
  Element* output;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    lane.for_packs(width, [&](int column) {
      const int64_t at = row * width + column;
      const auto x = L::load(input, at);
      L::store(output, at, [&](int k) { return x[k] * gelu_gate(x[k]); });
    });
  }
};

struct GeluBackward {
  Element* input;  // overwritten by its gradient
  const Element* gradient;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    lane.for_packs(width, [&](int column) {
      const int64_t at = row * width + column;
      const auto x = L::load(input, at);
      const auto dy = L::load(gradient, at);
      L::store(input, at, [&](int k) {
        const float gate = gelu_gate(x[k]);
        const float slope = kGeluLinear + 3 * kGeluCubic * x[k] * x[k];
        return dy[k] * gate * (1 + x[k] * (1 - gate) * slope);
      });
    });
  }
};

struct SwigluForward {
  const Element* input;  // a row is `width` gates, then `width` values
  Element* output;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    lane.for_packs(width, [&](int column) {
      const int64_t at = 2 * row * width + column;
      const auto gate = L::load(input, at);
      const auto value = L::load(input, at + width);
      L::store(output, row * width + column,
               [&](int k) { return gate[k] * sigmoid(gate[k]) * value[k]; });
    });
  }
};

struct SwigluBackward {
  Element* input;  // overwritten by its gradient
  const Element* gradient;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    lane.for_packs(width, [&](int column) {
      const int64_t at = 2 * row * width + column;
      const auto gate = L::load(input, at);
      const auto value = L::load(input, at + width);
      const auto dy = L::load(gradient, row * width + column);
      const auto open = L::map([&](int k) { return sigmoid(gate[k]); });
      L::store(input, at,
               [&](int k) { return dy[k] * value[k] * open[k] * (1 + gate[k] * (1 - open[k])); });
      L::store(input, at + width, [&](int k) { return dy[k] * gate[k] * open[k]; });
    });
  }
};

}  // namespace braid::fused
