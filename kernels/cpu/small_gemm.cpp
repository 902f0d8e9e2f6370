#include "kernels/cpu/small_gemm.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/microkernel.h"

namespace braid::cpu {
namespace {

constexpr int64_t kSmallDepth = 128;

// The columns from `column`, whose `depth` rows from `k` are packed in `panel`.
void multiply_panel(const SmallGemm& gemm, const Microkernel& microkernel, const float* panel,
                    int64_t column, int64_t k, int64_t depth) {
  alignas(kCacheLine) std::array<float, kBandRows * kSmallDepth> band;
  const bool is_in_place = gemm.left.is_row_major();
  const int64_t most_rows = is_in_place ? gemm.rows : kBandRows;
  Lookahead nothing;
  for (int64_t row = 0; row < gemm.rows; row += most_rows) {
    const int64_t rows = std::min(most_rows, gemm.rows - row);
    const Matrix left = is_in_place ? gemm.left.from(row, k) : Matrix{band.data(), 1, kBandRows};
    if (!is_in_place) copy_matrix(gemm.left.from(row, k), rows, depth, left);
    auto* const output = static_cast<float*>(gemm.output.from(row, column).data);
    const int64_t stride = gemm.output.row_stride;
    microkernel.run({rows, std::min(microkernel.columns, gemm.columns - column), depth,
                     static_cast<const float*>(left.data), left.row_stride, panel, output, stride,
                     gemm.accumulates || k > 0 ? output : nullptr, stride},
                    nothing);
  }
}

}  // namespace

void small_gemm(const SmallGemm& gemm) {
  const Microkernel microkernel = float_microkernel();
  alignas(kCacheLine) std::array<float, kSmallDepth * kMaxTileColumns> panel;
  for (int64_t k = 0; k < gemm.depth; k += kSmallDepth) {
    const int64_t depth = std::min(kSmallDepth, gemm.depth - k);
    for (int64_t column = 0; column < gemm.columns; column += microkernel.columns) {
      pack_panels(gemm.right.from(k, column), depth,
                  std::min(microkernel.columns, gemm.columns - column),
                  {panel.data(), microkernel.columns});
      multiply_panel(gemm, microkernel, panel.data(), column, k, depth);
    }
  }
}

}  // namespace braid::cpu
