#pragma once

#include "kernels/gemm/grouped_wgrad.h"
#include "utils/host_device.h"

// The device code of grouped_wgrad.h: a multistage cp.async pipeline that feeds WMMA, for sm80 and
// later. A block adds one group's rows into one tile of its sums. Its includer declares WMMA, the
// pipeline primitives and dynamic_shared_memory().
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): 32 bits save registers
namespace braid::wgrad {

using Bf16 = __nv_bfloat16;

inline constexpr int kTile = 128;
inline constexpr int kWarpTile = 64;
inline constexpr int kThreads = 128;
inline constexpr int kFragment = GroupedWgradArgs::kMultiple;
inline constexpr int kFragments = kWarpTile / kFragment;  // along each side of a warp's tile

inline constexpr int kStageRows = 32;
inline constexpr int kStages = 4;
inline constexpr int kCopyWidth = 8;              // 16 bytes
inline constexpr int kLine = kTile + kCopyWidth;  // padded against bank conflicts
inline constexpr int kOperandSize = kStageRows * kLine;
inline constexpr int kSharedBytes = kStages * 2 * kOperandSize * sizeof(Bf16);

template <class Use, class Element, class Layout = void>
using Fragment = nvcuda::wmma::fragment<Use, kFragment, kFragment, kFragment, Element, Layout>;
using Sum = Fragment<nvcuda::wmma::accumulator, float>;

// A tile's columns of one group's rows.
struct Operand {
  const Bf16* data;
  int rows;
  int columns;  // may be more than a tile's
  int stride;

  // Starts copying one stage's rows. What lies outside the operand becomes zeros.
  __device__ void copy_to(Bf16* stage, int first_row) const {
    constexpr int kAcross = kTile / kCopyWidth;
    const int column = static_cast<int>(threadIdx.x) % kAcross * kCopyWidth;
    BRAID_UNROLL
    for (int top = 0; top < kStageRows; top += kThreads / kAcross) {
      const int row = top + static_cast<int>(threadIdx.x) / kAcross;
      Bf16* const place = stage + row * kLine + column;
      if (first_row + row < rows && column < columns) {
        __pipeline_memcpy_async(place, data + int64_t{first_row + row} * stride + column,
                                sizeof(uint4));
      } else {
        *reinterpret_cast<uint4*>(place) = {};
      }
    }
  }
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device code
struct WarpTile {
  int top =
      static_cast<int>(threadIdx.x) / 64 * kWarpTile;  // these two are within the block's tile
  int left = static_cast<int>(threadIdx.x) / 32 % 2 * kWarpTile;
  Sum sums[kFragments][kFragments];

  __device__ WarpTile() {
    BRAID_UNROLL
    for (int n = 0; n < kFragments * kFragments; ++n)
      nvcuda::wmma::fill_fragment(sums[n / kFragments][n % kFragments], 0.0F);
  }

  __device__ void multiply(const Bf16* left_stage, const Bf16* right_stage) {
    namespace wmma = nvcuda::wmma;
    BRAID_UNROLL
    for (int k = 0; k < kStageRows; k += kFragment) {
      Fragment<wmma::matrix_a, Bf16, wmma::col_major> a[kFragments];
      Fragment<wmma::matrix_b, Bf16, wmma::row_major> b[kFragments];
      BRAID_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        wmma::load_matrix_sync(a[i], left_stage + k * kLine + top + i * kFragment, kLine);
        wmma::load_matrix_sync(b[i], right_stage + k * kLine + left + i * kFragment, kLine);
      }
      BRAID_UNROLL
      for (int n = 0; n < kFragments * kFragments; ++n) {
        Sum& sum = sums[n / kFragments][n % kFragments];
        wmma::mma_sync(sum, a[n / kFragments], b[n % kFragments], sum);
      }
    }
  }

  // `tile` has `rows` and `columns` up to the matrix's edges.
  __device__ void add_to(float* tile, int rows, int columns, int stride) const {
    namespace wmma = nvcuda::wmma;
    BRAID_UNROLL
    for (int i = 0; i < kFragments; ++i) {
      if (top + i * kFragment >= rows) return;
      float* const line = tile + int64_t{top + i * kFragment} * stride + left;
      Sum totals[kFragments];
      BRAID_UNROLL
      for (int j = 0; j < kFragments; ++j) {
        if (left + j * kFragment < columns)
          wmma::load_matrix_sync(totals[j], line + j * kFragment, stride, wmma::mem_row_major);
      }
      BRAID_UNROLL
      for (int j = 0; j < kFragments; ++j) {
        if (left + j * kFragment >= columns) break;
        BRAID_UNROLL
        for (int e = 0; e < Sum::num_elements; ++e) totals[j].x[e] += sums[i][j].x[e];
        wmma::store_matrix_sync(line + j * kFragment, totals[j], stride, wmma::mem_row_major);
      }
    }
  }
};
// NOLINTEND(modernize-avoid-c-arrays)

// With many small groups, reading the sums takes as long as the multiplying, which this overlaps.
__device__ inline void prefetch_tile([[maybe_unused]] const float* tile, int rows, int columns,
                                     [[maybe_unused]] int stride) {
  constexpr int kLineFloats = 32;
  const int row = static_cast<int>(threadIdx.x);
  for (int column = 0; row < rows && column < kTile && column < columns; column += kLineFloats) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(tile + int64_t{row} * stride + column));
  }
}

// The grid is [tiles across, tiles down, groups].
__global__ void __launch_bounds__(kThreads) grouped_wgrad(const GroupedWgradArgs args) {
  const int64_t begin = blockIdx.z > 0 ? args.ends[blockIdx.z - 1] : 0;
  const int rows = args.ends[blockIdx.z] - static_cast<int>(begin);
  if (rows == 0) return;
  const auto operand = [&](const void* data, int width, int first) {
    return Operand{static_cast<const Bf16*>(data) + begin * width + first, rows, width - first,
                   width};
  };
  const int top = static_cast<int>(blockIdx.y) * kTile;
  const int first_column = static_cast<int>(blockIdx.x) * kTile;
  const Operand left = operand(args.left, args.left_width, top);
  const Operand right = operand(args.right, args.right_width, first_column);
  float* const tile =
      args.sums + (int64_t{blockIdx.z} * args.left_width + top) * right.stride + first_column;

  Bf16* const shared = static_cast<Bf16*>(dynamic_shared_memory());
  const auto stage_of = [&](int step) { return shared + step % kStages * 2 * kOperandSize; };
  const auto fetch = [&](int step) {
    if (step * kStageRows < rows) {
      left.copy_to(stage_of(step), step * kStageRows);
      right.copy_to(stage_of(step) + kOperandSize, step * kStageRows);
    }
    __pipeline_commit();
  };
  for (int step = 0; step < kStages - 1; ++step) fetch(step);
  prefetch_tile(tile, left.columns, right.columns, right.stride);
  WarpTile own;
  for (int step = 0; step * kStageRows < rows; ++step) {
    __pipeline_wait_prior(kStages - 2);
    __syncthreads();  // this stage has arrived, and all warps are done with the last one
    fetch(step + kStages - 1);
    own.multiply(stage_of(step), stage_of(step) + kOperandSize);
  }
  own.add_to(tile, left.columns, right.columns, right.stride);
}

}  // namespace braid::wgrad
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
