#pragma once

#include "kernels/fused/math.h"
#include "kernels/fused/strips.h"

// The fused kernels of kernels/deltanet/gated_norm.h. A row is one head of one token.
namespace braid::fused {

struct GatedNormOperands {
  const Element* input;
  const Element* gates;
  const Element* weight;
  int64_t gate_stride;  // of a token
  int heads;
  int size;
  float eps;

  BRAID_HOST_DEVICE int64_t gates_of(int64_t row) const {
    return row / heads * gate_stride + row % heads * size;
  }

  template <class L>
  BRAID_HOST_DEVICE float rstd(const L& lane, int64_t row) const {
    typename L::Floats squares{};
    lane.for_packs(size, [&](int column) {
      const auto x = L::load(input, row * size + column);
      squares = L::map([&](int k) { return squares[k] + x[k] * x[k]; });
    });
    return 1 / sqrtf(lane.sum(squares) / static_cast<float>(size) + eps);
  }
};

struct GatedNorm {
  GatedNormOperands in;
  Element* output;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const float scale = in.rstd(lane, row);
    const int64_t gates = in.gates_of(row);
    lane.for_packs(in.size, [&](int column) {
      const auto x = L::load(in.input, row * in.size + column);
      const auto z = L::load(in.gates, gates + column);
      const auto w = L::load(in.weight, column);
      L::store(output, row * in.size + column,
               [&](int k) { return x[k] * scale * w[k] * z[k] * sigmoid(z[k]); });
    });
  }
};

struct GatedNormBackward {
  GatedNormOperands in;
  Strips strips;       // of whole rows
  Element* gradient;   // becomes the input's
  Element* of_gates;   // laid out as the gates are
  float* weight_sums;  // [strips, size]

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    ColumnSums<L> sums;
    strips.for_rows(team, [&](const StripRow& row) {
      const float scale = in.rstd(lane, row.first.row);
      const float slope = first_pass(lane, row, scale, sums);
      const int64_t gates = in.gates_of(row.first.row);
      row.for_packs(lane, [&](const PackCoord& coord) {
        const int64_t at = coord.row * in.size + coord.column;
        const auto x = L::load(in.input, at);
        const auto dy = L::load(gradient, at);
        const auto z = L::load(in.gates, gates + coord.column);
        const auto w = L::load(in.weight, coord.column);
        L::store(of_gates, gates + coord.column,
                 [&](int k) { return dy[k] * x[k] * scale * w[k] * silu_slope(z[k]); });
        L::store(gradient, at, [&](int k) {
          return scale * (dy[k] * w[k] * z[k] * sigmoid(z[k]) - x[k] * slope);
        });
      });
    });
  }

  // Returns the term of dx that comes through rstd, over x.
  template <class L>
  BRAID_HOST_DEVICE float first_pass(const L& lane, const StripRow& row, float scale,
                                     ColumnSums<L>& sums) const {
    const int64_t gates = in.gates_of(row.first.row);
    typename L::Floats projected{};
    row.for_packs(lane, [&](const PackCoord& coord) {
      const auto x = L::load(in.input, coord.row * in.size + coord.column);
      const auto dy = L::load(gradient, coord.row * in.size + coord.column);
      const auto z = L::load(in.gates, gates + coord.column);
      const auto w = L::load(in.weight, coord.column);
      const auto term = L::map([&](int k) { return dy[k] * z[k] * sigmoid(z[k]) * x[k] * scale; });
      projected = L::map([&](int k) { return projected[k] + term[k] * w[k]; });
      sums.add(weight_sums, in.size, coord, term);
    });
    return lane.sum(projected) * scale / static_cast<float>(in.size);
  }
};

}  // namespace braid::fused
