#pragma once

#include "kernels/fused/epilogue.h"

namespace braid::fused {

// RoPE: rotates channels j and j + half of each of a token's first `heads` heads, in place.
struct ApplyRope {
  Element* data;
  const float* table;        // [positions, 2, half]: cosines, then sines
  const int64_t* positions;  // by row
  int row_width;
  int heads;
  int half;
  int size;  // of a head, which may have further channels

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    rotate(lane, row, [](int /*column*/, const L::Floats& x) { return x; });
  }

  // Each pack first passes through `prepare(column, pack)`.
  template <class L, class Prepare>
  BRAID_HOST_DEVICE void rotate(const L& lane, int64_t row, Prepare prepare) const {
    const int64_t angles = positions[row] * 2 * half;
    lane.for_packs(heads * half, [&](int pair) {
      const int channel = pair % half;
      const int column = pair / half * size + channel;
      const int64_t at = row * row_width + column;
      const auto low = prepare(column, L::load(data, at));
      const auto high = prepare(column + half, L::load(data, at + half));
      const auto cosine = L::load(table, angles + channel);
      const auto sine = L::load(table, angles + half + channel);
      L::store(data, at, [&](int k) { return low[k] * cosine[k] - high[k] * sine[k]; });
      L::store(data, at + half, [&](int k) { return high[k] * cosine[k] + low[k] * sine[k]; });
    });
  }
};

// RoPE on the last 2 * half channels of each head, in place. Its packs are single elements.
struct RotateTails {
  Element* data;
  const float* table;
  const int64_t* positions;
  int64_t row_stride;
  int heads;
  int half;
  int size;
  bool interleaves;
  float sign;  // -1 turns back

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const float* const angles = table + positions[row] * 2 * half;
    lane.for_packs(heads * half, [&](int n) {
      const int pair = n % half;
      const int column = (n / half + 1) * size - 2 * half + (interleaves ? 2 * pair : pair);
      const int64_t first = row * row_stride + column;
      const int64_t second = first + (interleaves ? 1 : half);
      const float low = L::load_one(data, first);
      const float high = L::load_one(data, second);
      const float sine = sign * angles[half + pair];
      L::store(data, first, [&](int /*k*/) { return low * angles[pair] - high * sine; });
      L::store(data, second, [&](int /*k*/) { return high * angles[pair] + low * sine; });
    });
  }
};

// Concatenates dQ, dK and dV, applying the inverse rotation to dQ and dK.
struct PackQkvGradients {
  Strips strips;
  const Element* queries;
  const Element* keys;
  const Element* values;
  int query_width;
  int key_width;
  const float* table;  // null: no RoPE
  const int64_t* positions;
  int half;
  int size;
  Epilogue epilogue;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    EpilogueWriter<L> output(epilogue);
    strips.for_coords(lane, team,
                      [&](const PackCoord& coord) { output.put(coord, pack<L>(coord)); });
    output.finish(lane, strips, team);
  }

  template <class L>
  BRAID_HOST_DEVICE L::Floats pack(const PackCoord& coord) const {
    const int values_begin = query_width + key_width;
    if (coord.column >= values_begin) return load_at<L>(values, key_width, coord, -values_begin);
    const bool is_query = coord.column < query_width;
    const Element* const source = is_query ? queries : keys;
    const int width = is_query ? query_width : key_width;
    const int shift = is_query ? 0 : -query_width;
    const auto own = load_at<L>(source, width, coord, shift);
    if (table == nullptr) return own;

    const int channel = coord.column % size;
    if (channel >= 2 * half) return own;
    const bool is_low = channel < half;
    const auto partner =
        L::load(source, coord.row * width + coord.column + shift + (is_low ? half : -half));
    const int64_t angles = positions[coord.row] * 2 * half + (is_low ? channel : channel - half);
    const auto cosine = L::load(table, angles);
    const auto sine = L::load(table, angles + half);
    const float sign = is_low ? 1.0F : -1.0F;
    return L::map([&](int k) { return own[k] * cosine[k] + partner[k] * sine[k] * sign; });
  }
};

}  // namespace braid::fused
