#pragma once

#include "kernels/fused/lane.h"

#ifdef __CUDACC__
#include <mma.h>
#else
#include "kernels/cpu/processor.h"
#include "kernels/cpu/small_gemm.h"
#endif

// Small float matrices that a team works on together, for kernels that chain GEMMs. All lanes must
// call each function here that takes one, and it ends in a barrier.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): 32 bits save registers
namespace braid::fused {

// A GEMM's sides and strides are multiples of this, and its operands aligned to as many floats.
inline constexpr int kTileMultiple = 16;

struct Tile {
  float* data;
  int row_stride;
  int column_stride = 1;

  // These two are for a row-major tile.
  BRAID_HOST_DEVICE float* row(int i) const { return data + i * row_stride; }
  BRAID_HOST_DEVICE float& operator()(int i, int j) const { return row(i)[j]; }

  BRAID_HOST_DEVICE float* place(int i, int j) const { return row(i) + j * column_stride; }
  BRAID_HOST_DEVICE Tile transposed() const { return {data, column_stride, row_stride}; }
};

// output = left x right, or with `accumulates` +=. The output is row-major.
struct TileGemm {
  Tile output;
  Tile left;
  Tile right;
  int rows;
  int columns;
  int depth;
  bool accumulates = false;
};

template <class L, class Visit>
BRAID_HOST_DEVICE void for_each_index(const L& lane, int count, Visit visit) {
  for (int i = lane.team.index(); i < count; i += lane.team.size()) visit(i);
  lane.team.sync();
}

// Calls `visit(i, j)` for every `Step`th column.
template <int Step = 1, class L, class Visit>
BRAID_HOST_DEVICE void for_cells(const L& lane, int rows, int columns, Visit visit) {
  const int across = columns / Step;
  if constexpr (!L::kIsAlone) {
    for_each_index(lane, rows * across, [&](int n) { visit(n / across, n % across * Step); });
  } else if constexpr (Step > 1) {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; j += Step) visit(i, j);
    }
  } else {
    for (int i = 0; i < rows; ++i) {
      BRAID_SIMD
      for (int j = 0; j < columns; ++j) visit(i, j);
    }
  }
}

// The same, where a cell may depend on the earlier ones of its column.
template <class L, class Visit>
BRAID_HOST_DEVICE void for_cells_in_order(const L& lane, int rows, int columns, Visit visit) {
  if constexpr (L::kIsAlone) {
    for_cells(lane, rows, columns, visit);
  } else {
    for_each_index(lane, columns, [&](int j) {
      for (int i = 0; i < rows; ++i) visit(i, j);
    });
  }
}

// By one lane, of a multiple of kWidePack floats.
BRAID_HOST_DEVICE float dot(const float* a, const float* b, int count) {
  using Wide = Lane<float, kWidePack, SingleLaneTeam>;
  Wide::Floats sums{};
  for (int at = 0; at < count; at += kWidePack) {
    const Wide::Floats x = Wide::load(a, at);
    const Wide::Floats y = Wide::load(b, at);
    sums = Wide::map([&](int k) { return sums[k] + x[k] * y[k]; });
  }
  return Wide::sum_of_pack(sums);
}

#ifdef __CUDA_ARCH__
#define BRAID_OUT_OF_LINE __device__ __attribute__((noinline))
#else
#define BRAID_OUT_OF_LINE [[gnu::noinline]]
#endif

// Each lane sums blocks of the output in its registers.
template <class Team>
BRAID_OUT_OF_LINE void gemm_on_lanes(Team team, TileGemm gemm) {
  constexpr int kSide = 4;
  const int across = gemm.columns / kSide;
  for (int n = team.index(); n < gemm.rows / kSide * across; n += team.size()) {
    const int row = n / across * kSide;
    const int column = n % across * kSide;
    Pack<float, kSide * kSide> sums{};
    for (int k = 0; k < gemm.depth; ++k) {
      Pack<float, kSide> left;
      Pack<float, kSide> right;
      BRAID_UNROLL
      for (int i = 0; i < kSide; ++i) {
        left[i] = *gemm.left.place(row + i, k);
        right[i] = *gemm.right.place(k, column + i);
      }
      BRAID_UNROLL
      for (int i = 0; i < kSide * kSide; ++i) sums[i] += left[i / kSide] * right[i % kSide];
    }
    BRAID_UNROLL
    for (int i = 0; i < kSide * kSide; ++i) {
      float& output = gemm.output(row + i / kSide, column + i % kSide);
      output = gemm.accumulates ? output + sums[i] : sums[i];
    }
  }
}

#ifdef __CUDA_ARCH__

// WMMA in TF32, with sums in float. Each warp takes 16 x 16 blocks of the output.
template <class LeftLayout, class RightLayout, class Team>
BRAID_OUT_OF_LINE void gemm_on_tensor_cores(Team team, TileGemm gemm) {
  namespace wmma = nvcuda::wmma;
  constexpr int kLanes = 32;
  constexpr int kSide = kTileMultiple;
  constexpr int kDepth = 8;
  const auto load = [](auto& fragment, Tile tile, int i, int j) {
    wmma::load_matrix_sync(fragment, tile.place(i, j), tile.row_stride * tile.column_stride);
    for (float& element : fragment.x) element = wmma::__float_to_tf32(element);
  };
  const int across = gemm.columns / kSide;
  for (int n = team.index() / kLanes; n < gemm.rows / kSide * across; n += team.size() / kLanes) {
    const int row = n / across * kSide;
    const int column = n % across * kSide;
    float* const output = gemm.output.place(row, column);
    wmma::fragment<wmma::accumulator, kSide, kSide, kDepth, float> sum;
    wmma::fragment<wmma::matrix_a, kSide, kSide, kDepth, wmma::precision::tf32, LeftLayout> left;
    wmma::fragment<wmma::matrix_b, kSide, kSide, kDepth, wmma::precision::tf32, RightLayout> right;
    wmma::fill_fragment(sum, 0.0F);
    if (gemm.accumulates)
      wmma::load_matrix_sync(sum, output, gemm.output.row_stride, wmma::mem_row_major);
    for (int k = 0; k < gemm.depth; k += kDepth) {
      load(left, gemm.left, row, k);
      load(right, gemm.right, k, column);
      wmma::mma_sync(sum, left, right, sum);
    }
    wmma::store_matrix_sync(output, sum, gemm.output.row_stride, wmma::mem_row_major);
  }
}

#endif

// At most one operand is transposed. On a GPU, a bfloat16 launch uses the tensor cores.
template <class L>
BRAID_HOST_DEVICE void multiply(const L& lane, [[maybe_unused]] const TileGemm& gemm) {
#ifdef __CUDA_ARCH__
  using ByRows = nvcuda::wmma::row_major;
  using ByColumns = nvcuda::wmma::col_major;
  if constexpr (L::kIsFloat) {
    gemm_on_lanes(lane.team, gemm);
  } else if (gemm.left.column_stride != 1) {
    gemm_on_tensor_cores<ByColumns, ByRows>(lane.team, gemm);
  } else if (gemm.right.column_stride != 1) {
    gemm_on_tensor_cores<ByRows, ByColumns>(lane.team, gemm);
  } else {
    gemm_on_tensor_cores<ByRows, ByRows>(lane.team, gemm);
  }
#elif !defined(__CUDACC__)
  const auto matrix = [](Tile tile) {
    return cpu::Matrix{tile.data, tile.row_stride, tile.column_stride};
  };
  if (L::kIsAlone && cpu::has_avx2()) {
    cpu::small_gemm({gemm.rows, gemm.columns, gemm.depth, matrix(gemm.left), matrix(gemm.right),
                     matrix(gemm.output), gemm.accumulates});
  } else {
    gemm_on_lanes(lane.team, gemm);
  }
#endif
  lane.team.sync();
}

}  // namespace braid::fused
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
