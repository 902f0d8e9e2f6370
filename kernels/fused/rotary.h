#pragma once

#include "kernels/fused/lane.h"

namespace braid::fused {

// Turns channels j and j + half of each of a token's first `heads` heads, in place.
struct Rotate {
  Element* data;
  const float* table;        // [positions, 2, half]: cosines, then sines
  const int64_t* positions;  // by row
  int row_width;
  int heads;
  int half;
  float direction;  // 1, or -1 to turn back

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const int64_t angles = positions[row] * 2 * half;
    lane.for_packs(heads * half, [&](int pair) {
      const int channel = pair % half;
      const int64_t at = row * row_width + (2 * pair - channel);
      const auto low = L::load(data, at);
      const auto high = L::load(data, at + half);
      const auto cosine = L::load(table, angles + channel);
      const auto sine = L::load(table, angles + half + channel);
      L::store(data, at, [&](int k) { return low[k] * cosine[k] - high[k] * sine[k] * direction; });
      L::store(data, at + half,
               [&](int k) { return high[k] * cosine[k] + low[k] * sine[k] * direction; });
    });
  }
};

}  // namespace braid::fused
