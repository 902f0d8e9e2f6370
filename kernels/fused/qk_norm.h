#pragma once

#include "kernels/fused/norm.h"
#include "kernels/fused/rotary.h"

// QK norm fused with RoPE. First each lane reduces whole heads, which brings the row into the
// cache. Then the team shares the row by packs, so that its stores coalesce.
namespace braid::fused {

struct QkNormWeights {
  const Element* queries;
  const Element* keys;
  int query_heads;
  int heads;  // with the keys'
  int size;
  float gain_offset;

  template <class L>
  BRAID_HOST_DEVICE L::Floats load(int head, int channel) const {
    return load_gains<L>(head < query_heads ? queries : keys, channel, gain_offset);
  }
};

struct QkNormRope {
  ApplyRope rope;  // its data is normalised and rotated in place
  QkNormWeights weights;
  Element* saved;  // [rows, heads * size]: gets the data as it was
  float* rstd;     // [rows, heads]
  float eps;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const int size = weights.size;
    float* const scales = rstd + row * weights.heads;
    for (int head = lane.team.index(); head < weights.heads; head += lane.team.size()) {
      typename L::Floats squares{};
      for (int channel = 0; channel < size; channel += L::kWidth) {
        const auto x = L::load(rope.data, row * rope.row_width + (head * size + channel));
        squares = L::map([&](int k) { return squares[k] + x[k] * x[k]; });
      }
      scales[head] = 1 / sqrtf(L::sum_of_pack(squares) / static_cast<float>(size) + eps);
    }
    lane.team.sync();
    const auto normalize = [&](int column, const L::Floats& x) {
      L::store(saved, row * weights.heads * size + column, [&](int k) { return x[k]; });
      const float scale = scales[column / size];
      const auto w = weights.load<L>(column / size, column % size);
      return L::map([&](int k) { return x[k] * scale * w[k]; });
    };
    rope.rotate(lane, row, normalize);
    const int unrotated = size - 2 * rope.half;
    lane.for_packs(weights.heads * unrotated, [&](int n) {
      const int column = (n / unrotated + 1) * size - unrotated + n % unrotated;
      const auto y = normalize(column, L::load(rope.data, row * rope.row_width + column));
      L::store(rope.data, row * rope.row_width + column, [&](int k) { return y[k]; });
    });
  }
};

struct QkNormRopeBackward {
  PackQkvGradients packing;  // its strips are of whole rows
  QkNormWeights weights;
  const Element* saved;
  const float* rstd;
  float* slopes;       // scratch, [rows, heads]
  float* weight_sums;  // [strips, the packed width]: each head's share of its weight's gradient

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    const Strips& strips = packing.strips;
    const int count = strips.height_of(team) * weights.heads;
    for (int i = lane.team.index(); i < count; i += lane.team.size())
      find_slope<L>(team * strips.depth + i / weights.heads, i % weights.heads);
    lane.team.sync();
    EpilogueWriter<L> output(packing.epilogue);
    ColumnSums<L> sums;
    strips.for_coords(lane, team, [&](const PackCoord& coord) {
      auto gradient = packing.pack<L>(coord);
      typename L::Floats of_weight{};
      if (const int head = coord.column / weights.size; head < weights.heads) {
        const auto x = L::load(saved, coord.row * weights.heads * weights.size + coord.column);
        const auto w = weights.load<L>(head, coord.column % weights.size);
        const float scale = rstd[coord.row * weights.heads + head];
        const float slope = slopes[coord.row * weights.heads + head];
        of_weight = L::map([&](int k) { return gradient[k] * x[k] * scale; });
        gradient = L::map([&](int k) { return scale * (gradient[k] * w[k] - x[k] * slope); });
      }
      sums.add(weight_sums, strips.width, coord, of_weight);
      output.put(coord, gradient);
    });
    output.finish(lane, strips, team);
  }

  // The term of dx that comes through rstd, over x.
  template <class L>
  BRAID_HOST_DEVICE void find_slope(int64_t row, int head) const {
    const int64_t index = row * weights.heads + head;
    typename L::Floats dot{};
    for (int channel = 0; channel < weights.size; channel += L::kWidth) {
      const auto dy = packing.pack<L>(
          {.row = row, .column = head * weights.size + channel, .is_last_row = true});
      const auto x = L::load(saved, index * weights.size + channel);
      const auto w = weights.load<L>(head, channel);
      dot = L::map([&](int k) { return dot[k] + dy[k] * w[k] * x[k]; });
    }
    slopes[index] =
        L::sum_of_pack(dot) * rstd[index] * rstd[index] / static_cast<float>(weights.size);
  }
};

}  // namespace braid::fused
