#pragma once

#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>

#include <algorithm>
#include <atomic>

#include "kernels/fused/lane.h"

#ifdef __CUDACC__
#include <cuda_fp8.h>
#endif

namespace braid::fused {

inline constexpr float kE4m3Max = 448;
inline constexpr float kE5m2Max = 57344;

// The FP8 cast: rounds to nearest and saturates. A NaN stays NaN.
template <int Width>
BRAID_HOST_DEVICE Pack<uint8_t, Width> to_fp8(const Pack<float, Width>& x, bool is_e5m2) {
  Pack<uint8_t, Width> bytes;
#ifdef __CUDA_ARCH__
  BRAID_UNROLL
  for (int k = 0; k < Width; k += 2) {
    const float2 pair{x[k], x[(k + 1) % Width]};
    const uint16_t both = is_e5m2 ? __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2)
                                  : __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    bytes[(k + 1) % Width] = both >> 8;
    bytes[k] = both;
  }
#else
  for (int k = 0; k < Width; ++k) {
    bytes[k] = is_e5m2 ? c10::Float8_e5m2(std::clamp(x[k], -kE5m2Max, kE5m2Max)).x
                       : c10::Float8_e4m3fn(std::clamp(x[k], -kE4m3Max, kE4m3Max)).x;
  }
#endif
  return bytes;
}

// `value` must not be negative.
BRAID_HOST_DEVICE void atomic_max(float& amax, float value) {
#ifdef __CUDA_ARCH__
  // Reading first avoids nearly all atomics. Non-negative floats order as their bits do.
  if (value > __ldcg(&amax)) atomicMax(reinterpret_cast<int*>(&amax), __float_as_int(value));
#else
  const std::atomic_ref<float> shared(amax);
  for (float seen = shared.load(); value > seen && !shared.compare_exchange_weak(seen, value);) {
  }
#endif
}

// The FP8 transpose: FP8 GEMMs need both operands K-major (TN), which dgrad's and wgrad's are not.
// A lane transposes a tile in registers. Four lanes' tiles are stacked, so that a warp reads whole
// cache lines and writes whole sectors.
struct TransposeBytes {
  static constexpr int kTile = 16;  // divides both sides
  static constexpr int kTilesDown = 4;
  static constexpr int kTilesAcross = 32;  // per team

  const uint8_t* input;
  uint8_t* output;
  int64_t rows;
  int columns;

  BRAID_HOST_DEVICE int teams_across() const {
    return (columns / kTile + kTilesAcross - 1) / kTilesAcross;
  }

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    for (int i = lane.team.index(); i < kTilesDown * kTilesAcross; i += lane.team.size()) {
      const int64_t row = (team / teams_across() * kTilesDown + i % kTilesDown) * kTile;
      const int64_t column = (team % teams_across() * kTilesAcross + i / kTilesDown) * kTile;
      if (row < rows && column < columns) transpose_tile(row, column);
    }
  }

 private:
  using Line = Pack<uint32_t, kTile / 4>;

  BRAID_HOST_DEVICE void transpose_tile(int64_t row, int64_t column) const {
    Pack<Line, kTile> lines;
    BRAID_UNROLL
    for (int i = 0; i < kTile; ++i) {
      lines[i] = *reinterpret_cast<const Line*>(input + (row + i) * columns + column);
    }
    BRAID_UNROLL
    for (int j = 0; j < kTile; ++j) {
      Line transposed{};
      BRAID_UNROLL
      for (int i = 0; i < kTile; ++i) {
        transposed[i / 4] |= (lines[i][j / 4] >> (j % 4 * 8) & 0xFFU) << (i % 4 * 8);
      }
      *reinterpret_cast<Line*>(output + (column + j) * rows + row) = transposed;
    }
  }
};

}  // namespace braid::fused
