#pragma once

#include "kernels/fused/outlet.h"

namespace braid::fused {

// GELU's tanh form is x * sigmoid(u), with u = kGeluLinear * x + kGeluCubic * x^3.
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

BRAID_HOST_DEVICE float gelu_gate(float x) {
  return sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
}

struct GeluForward {
  Strips strips;
  const Element* input;
  Outlet outlet;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    Writer<L> output(outlet);
    strips.for_spots(lane, team, [&](const Spot& spot) {
      const auto x = load_spot<L>(input, strips.width, spot);
      output.put(spot.row, spot.column, L::map([&](int k) { return x[k] * gelu_gate(x[k]); }));
    });
    output.finish(lane);
  }
};

struct GeluBackward {
  Strips strips;
  const Element* input;
  const Element* gradient;
  Outlet outlet;  // may be the input

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    Writer<L> output(outlet);
    strips.for_spots(lane, team, [&](const Spot& spot) {
      const auto x = load_spot<L>(input, strips.width, spot);
      const auto dy = load_spot<L>(gradient, strips.width, spot);
      output.put(spot, L::map([&](int k) {
                   const float gate = gelu_gate(x[k]);
                   const float slope = kGeluLinear + 3 * kGeluCubic * x[k] * x[k];
                   return dy[k] * gate * (1 + x[k] * (1 - gate) * slope);
                 }));
    });
    output.finish(lane);
  }
};

struct SwigluForward {
  Strips strips;
  const Element* input;  // a row is strips.width gates, then as many values
  Outlet outlet;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    Writer<L> output(outlet);
    strips.for_spots(lane, team, [&](const Spot& spot) {
      const auto gate = load_spot<L>(input, 2 * strips.width, spot);
      const auto value = load_spot<L>(input, 2 * strips.width, spot, strips.width);
      output.put(spot.row, spot.column,
                 L::map([&](int k) { return gate[k] * sigmoid(gate[k]) * value[k]; }));
    });
    output.finish(lane);
  }
};

struct SwigluBackward {
  Strips strips;
  const Element* input;
  const Element* gradient;
  Outlet outlet;  // may be the input

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    Writer<L> to_gates(outlet);
    Writer<L> to_values(outlet);
    strips.for_spots(lane, team, [&](Spot spot) {
      const auto gate = load_spot<L>(input, 2 * strips.width, spot);
      const auto value = load_spot<L>(input, 2 * strips.width, spot, strips.width);
      const auto dy = load_spot<L>(gradient, strips.width, spot);
      const auto open = L::map([&](int k) { return sigmoid(gate[k]); });
      to_gates.put(spot, L::map([&](int k) {
                     return dy[k] * value[k] * open[k] * (1 + gate[k] * (1 - open[k]));
                   }));
      spot.column += strips.width;
      to_values.put(spot, L::map([&](int k) { return dy[k] * gate[k] * open[k]; }));
    });
    to_gates.finish(lane);
    to_values.finish(lane);
  }
};

}  // namespace braid::fused
