#pragma once

#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>

#include <algorithm>
#include <atomic>

#include "kernels/fused/lane.h"
#include "kernels/fused/math.h"

#ifdef __CUDACC__
#include <cuda_fp8.h>
#endif

namespace braid::fused {

inline constexpr float kE4m3Max = 448;
inline constexpr float kE5m2Max = 57344;

// Keeps the product of two scales a normal float.
inline constexpr float kLeastScaleInv = 0x1p-60F;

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

inline constexpr int kTransposedRows = 16;

// Transposes the tile at (row, column) of a [rows, columns] matrix of bytes, in registers.
template <int Columns>
BRAID_HOST_DEVICE void transpose_bytes(const uint8_t* input, uint8_t* output, int64_t rows,
                                       int columns, int64_t row, int64_t column) {
  using Read = Pack<uint32_t, Columns / 4>;
  using Written = Pack<uint32_t, kTransposedRows / 4>;
  Pack<Read, kTransposedRows> lines;
  BRAID_UNROLL
  for (int i = 0; i < kTransposedRows; ++i)
    lines[i] = *reinterpret_cast<const Read*>(input + (row + i) * columns + column);
  BRAID_UNROLL
  for (int j = 0; j < Columns; ++j) {
    Written transposed{};
    BRAID_UNROLL
    for (int i = 0; i < kTransposedRows; ++i)
      transposed[i / 4] |= (lines[i][j / 4] >> (j % 4 * 8) & 0xFFU) << (i % 4 * 8);
    *reinterpret_cast<Written*>(output + (column + j) * rows + row) = transposed;
  }
}

// The FP8 transpose, for an operand whose cast did not write both layouts. Four lanes' tiles are
// stacked, so that a warp reads whole cache lines and writes whole sectors.
struct TransposeBytes {
  static constexpr int kTile = kTransposedRows;  // divides both sides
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
      if (row < rows && column < columns)
        transpose_bytes<kTile>(input, output, rows, columns, row, column);
    }
  }
};

// Casts each row to E4M3 by its own scale: the power of two that just fits its amax.
struct CastRows {
  const Element* input;
  uint8_t* output;
  float* scale_invs;
  int width;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    typename L::Floats most{};
    lane.for_packs(width, [&](int column) {
      const auto x = L::load(input, row * width + column);
      most = L::map([&](int k) { return larger(fabsf(x[k]), most[k]); });
    });
    const float scale_inv = power_of_two_above(lane.team.max(L::max_of_pack(most)) / kE4m3Max);
    if (lane.is_leader()) scale_invs[row] = scale_inv;
    const float scale = 1 / scale_inv;
    lane.for_packs(width, [&](int column) {
      const auto x = L::load(input, row * width + column);
      *reinterpret_cast<Pack<uint8_t, L::kWidth>*>(output + row * width + column) =
          to_fp8(L::map([&](int k) { return x[k] * scale; }), /*is_e5m2=*/false);
    });
  }

  BRAID_HOST_DEVICE static float power_of_two_above(float value) {
    value = larger(value, kLeastScaleInv);
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + 0x7FFFFFU) & 0x7F800000U;
    memcpy(&value, &bits, sizeof bits);
    return value;
  }
};

}  // namespace braid::fused
