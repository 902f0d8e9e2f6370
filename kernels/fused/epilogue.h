#pragma once

#include "kernels/fused/fp8.h"
#include "kernels/fused/math.h"
#include "kernels/fused/strips.h"

namespace braid::fused {

// kernels/epilogue.h as pointers. Each output that is not null is written.
struct Epilogue {
  Element* values;
  uint8_t* fp8;         // the values / *scale_inv
  uint8_t* transposed;  // the same, column-major
  const float* scale_inv;
  float* amax;        // raised to max |value|
  float* strip_sums;  // [strips, width]
  int width;
  bool is_e5m2;
};

// One lane's writer for an Epilogue. Call put() once for each PackCoord that the lane visits.
template <class L>
class EpilogueWriter {
 public:
  using Floats = L::Floats;

  BRAID_HOST_DEVICE explicit EpilogueWriter(const Epilogue& epilogue)
      : epilogue_(epilogue), scale_(epilogue.fp8 != nullptr ? 1 / *epilogue.scale_inv : 1) {}

  BRAID_HOST_DEVICE void put(const PackCoord& coord, const Floats& pack) {
    put(coord.row, coord.column, pack);
    if (epilogue_.strip_sums != nullptr)
      sums_.add(epilogue_.strip_sums, epilogue_.width, coord, pack);
  }

  // Without column sums.
  BRAID_HOST_DEVICE void put(int64_t row, int column, const Floats& pack) {
    const int64_t at = row * epilogue_.width + column;
    if (epilogue_.values != nullptr) L::store(epilogue_.values, at, [&](int k) { return pack[k]; });
    if (epilogue_.amax == nullptr) return;
    BRAID_UNROLL
    for (int k = 0; k < L::kWidth; ++k) amax_ = larger(fabsf(pack[k]), amax_);
    if (epilogue_.fp8 == nullptr) return;
    *reinterpret_cast<Pack<uint8_t, L::kWidth>*>(epilogue_.fp8 + at) =
        to_fp8(L::map([&](int k) { return pack[k] * scale_; }), epilogue_.is_e5m2);
  }

  // All of the team's lanes must call.
  BRAID_HOST_DEVICE void finish(const L& lane) const {
    if (epilogue_.amax == nullptr) return;
    const float amax = lane.team.max(amax_);
    if (lane.is_leader()) atomic_max(*epilogue_.amax, amax);
  }

  // The same, and writes the team's strip again, transposed, from what it has left in the cache.
  // This writer's columns lie `shift` past the strip's.
  BRAID_HOST_DEVICE void finish(const L& lane, const Strips& strips, int64_t team,
                                int shift = 0) const {
    finish(lane);
    if (epilogue_.transposed == nullptr) return;
    lane.team.sync();
    constexpr int kColumns = 4;
    const StripRow top = strips.row_of(team, 0);
    const int down = strips.height_of(team) / kTransposedRows;
    for (int i = lane.team.index(); i < down * top.columns / kColumns; i += lane.team.size()) {
      transpose_bytes<kColumns>(epilogue_.fp8, epilogue_.transposed, strips.rows, epilogue_.width,
                                top.first.row + int64_t{i % down} * kTransposedRows,
                                top.first.column + shift + i / down * kColumns);
    }
  }

 private:
  Epilogue epilogue_;
  float scale_;
  float amax_ = 0;
  ColumnSums<L> sums_;
};

// Loads the pack at `coord` of a matrix with `width` columns, and prefetches the next row's.
template <class L>
BRAID_HOST_DEVICE auto load_at(const Element* data, int width, const PackCoord& coord,
                               int shift = 0) {
  const int64_t at = coord.row * width + coord.column + shift;
  if (!coord.is_last_row) L::prefetch(data, at + width);
  return L::load(data, at);
}

}  // namespace braid::fused
