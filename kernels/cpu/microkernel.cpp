#include "kernels/cpu/microkernel.h"

#include <algorithm>

#include "kernels/cpu/processor.h"
#include "kernels/cpu/vectors.h"

namespace braid::cpu {
namespace {

constexpr int64_t kStepsPerPrefetch = 8;

struct Avx2 {
  using V = Vector;
  static constexpr int kAcross = 2;  // vectors in a tile's row
  static constexpr bool kTakesPairs = false;

  static void add(V& sum, const V& left, const V& right) { multiply_add(sum, left, right); }
};

struct Avx512 {
  using V = WideVector;
  static constexpr int kAcross = 4;
  static constexpr bool kTakesPairs = false;

  static void add(V& sum, const V& left, const V& right) { multiply_add(sum, left, right); }
};

struct Avx512Bf16 : Avx512 {
  static constexpr bool kTakesPairs = true;

  static void add(V& sum, const V& left, const V& right) { multiply_add_pairs(sum, left, right); }
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the attributes
template <class Isa, int Rows, int Across, bool IsRowMajor>
void multiply_rows(const Tile& tile, Lookahead& lookahead) {
  using V = Isa::V;
  const float* left = tile.left;
  const auto* right = reinterpret_cast<const V*>(tile.right);
  V sums[Rows][Across] = {};
  const auto step = [&] {
    V line[Across];
    BRAID_FULL_UNROLL
    for (int j = 0; j < Across; ++j) line[j] = right[j];
    BRAID_FULL_UNROLL
    for (int i = 0; i < Rows; ++i) {
      V word;
      broadcast(left[IsRowMajor ? i * tile.left_row_stride : i], word);
      BRAID_FULL_UNROLL
      for (int j = 0; j < Across; ++j) Isa::add(sums[i][j], word, line[j]);
    }
    left += IsRowMajor ? 1 : kBandRows;
    right += Isa::kAcross;
  };
  Lookahead ahead = lookahead;
  Lookahead output{reinterpret_cast<const char*>(tile.output), sizeof sums[0],
                   tile.output_stride * int64_t{sizeof(float)}, Rows};
  for (int64_t group = tile.depth / kStepsPerPrefetch; group > 0; --group) {
    output.prefetch_next();
    ahead.prefetch_next();
    BRAID_FULL_UNROLL
    for (int k = 0; k < kStepsPerPrefetch; ++k) step();
  }
#pragma GCC unroll 1
  for (int64_t k = tile.depth % kStepsPerPrefetch; k > 0; --k) step();
  lookahead = ahead;

  if (tile.addend != nullptr) {
    BRAID_FULL_UNROLL
    for (int n = 0; n < Rows * Across; ++n) {
      const float* const row = tile.addend + n / Across * tile.addend_stride;
      sums[n / Across][n % Across] += vectors<V>(row)[n % Across].vector;
    }
  }
  BRAID_FULL_UNROLL
  for (int n = 0; n < Rows * Across; ++n) {
    float* const row = tile.output + n / Across * tile.output_stride;
    vectors<V>(row)[n % Across].vector = sums[n / Across][n % Across];
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

// By value, so that the compiler knows that no store changes `tile`.
template <class Isa, int Across, bool IsRowMajor>
void multiply_columns(Tile tile, Lookahead& ahead) {
  while (tile.rows > 0) {
    // Eight rows run as 4 + 4, since a tile of two would leave the FMA units idle.
    const int64_t rows = tile.rows == 8 ? 4 : std::min(tile.rows, kTileRows);
    if (rows == 6) multiply_rows<Isa, 6, Across, IsRowMajor>(tile, ahead);
    if (rows == 4) multiply_rows<Isa, 4, Across, IsRowMajor>(tile, ahead);
    if (rows == 2) multiply_rows<Isa, 2, Across, IsRowMajor>(tile, ahead);
    tile.rows -= rows;
    tile.left += rows * tile.left_row_stride;
    tile.output += rows * tile.output_stride;
    if (tile.addend != nullptr) tile.addend += rows * tile.addend_stride;
  }
}

template <class Isa, int Across = Isa::kAcross>
void multiply(const Tile& tile, Lookahead& ahead) {
  constexpr int64_t kWidth = Across * kLanes<typename Isa::V>;
  if constexpr (kWidth > kColumnStep) {
    if (tile.columns < kWidth) return multiply<Isa, Across - 1>(tile, ahead);
  }
  tile.left_row_stride == 1 || Isa::kTakesPairs ? multiply_columns<Isa, Across, false>(tile, ahead)
                                                : multiply_columns<Isa, Across, true>(tile, ahead);
}

BRAID_AVX2 void run_avx2(const Tile& tile, Lookahead& ahead) { multiply<Avx2>(tile, ahead); }

template <class Isa>
BRAID_AVX512 void run_avx512(const Tile& tile, Lookahead& ahead) {
  multiply<Isa>(tile, ahead);
}

}  // namespace

Microkernel avx2_microkernel() { return {Avx2::kAcross * kLanes<Vector>, false, run_avx2}; }
Microkernel avx512_microkernel() { return {kMaxTileColumns, false, run_avx512<Avx512>}; }
Microkernel avx512_bf16_microkernel() { return {kMaxTileColumns, true, run_avx512<Avx512Bf16>}; }

Microkernel float_microkernel() { return has_avx512() ? avx512_microkernel() : avx2_microkernel(); }

}  // namespace braid::cpu
