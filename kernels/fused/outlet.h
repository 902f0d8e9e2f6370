#pragma once

#include "kernels/fused/fp8.h"
#include "kernels/fused/math.h"
#include "kernels/fused/strips.h"

namespace braid::fused {

// Where a kernel's result goes: to each of these that is not null.
struct Outlet {
  Element* values;
  uint8_t* fp8;  // the values over `*unit`
  const float* unit;
  float* peak;        // raised to the largest magnitude
  float* strip_sums;  // [strips, width]
  int width;
  bool is_e5m2;
};

// One lane's way to an Outlet. It takes one pack for each Spot that the lane visits.
template <class L>
class Writer {
 public:
  using Floats = L::Floats;

  BRAID_HOST_DEVICE explicit Writer(const Outlet& outlet)
      : outlet_(outlet), scale_(outlet.fp8 != nullptr ? 1 / *outlet.unit : 1) {}

  BRAID_HOST_DEVICE void put(const Spot& spot, const Floats& pack) {
    put(spot.row, spot.column, pack);
    if (outlet_.strip_sums != nullptr) sums_.add(outlet_.strip_sums, outlet_.width, spot, pack);
  }

  // For a kernel whose result is never summed.
  BRAID_HOST_DEVICE void put(int64_t row, int column, const Floats& pack) {
    const int64_t at = row * outlet_.width + column;
    if (outlet_.values != nullptr) L::store(outlet_.values, at, [&](int k) { return pack[k]; });
    if (outlet_.peak == nullptr) return;
    BRAID_UNROLL
    for (int k = 0; k < L::kWidth; ++k) peak_ = larger(fabsf(pack[k]), peak_);
    if (outlet_.fp8 == nullptr) return;
    *reinterpret_cast<Pack<uint8_t, L::kWidth>*>(outlet_.fp8 + at) =
        to_fp8(L::map([&](int k) { return pack[k] * scale_; }), outlet_.is_e5m2);
  }

  // All of the team's lanes must call.
  BRAID_HOST_DEVICE void finish(const L& lane) const {
    if (outlet_.peak == nullptr) return;
    const float peak = lane.team.max(peak_);
    if (lane.leads()) raise_to(*outlet_.peak, peak);
  }

 private:
  Outlet outlet_;
  float scale_;
  float peak_ = 0;
  ColumnSums<L> sums_;
};

// Loads a Spot's pack of a matrix with `width` columns, and sends for the one under it.
template <class L>
BRAID_HOST_DEVICE auto load_spot(const Element* data, int width, const Spot& spot, int shift = 0) {
  const int64_t at = spot.row * width + spot.column + shift;
  if (!spot.closes) L::prefetch(data, at + width);
  return L::load(data, at);
}

}  // namespace braid::fused
