#include "kernels/cpu/panel.h"

#include "kernels/cpu/processor.h"
#include "kernels/cpu/vectors.h"

namespace braid::cpu {
namespace {

constexpr int64_t kVector = 8;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the attributes
// The microkernel. It sums in order of k, so every tile shape gives the same bits.
template <class V, int Rows, int Panels>
void multiply_tile(const PanelGemm& args, int64_t top, int64_t first_panel) {
  constexpr int kToAPanel = kPanelWidth * sizeof(float) / sizeof(V);
  constexpr int kAcross = Panels * kToAPanel;
  const Matrix left = args.left.from(top, 0);
  const float* const panels = args.panel.data + first_panel * args.panel_stride;
  float* const output = args.output + top * args.output_stride + first_panel * kPanelWidth;
  V sums[Rows][kAcross] = {};
  if (args.ahead.data != nullptr) {
#pragma GCC unroll 32
    for (int n = 0; n < Rows * Panels; ++n) {
      __builtin_prefetch(output + n / Panels * args.output_stride + n % Panels * kPanelWidth,
                         /*rw=*/1);
      prefetch_l2(args.ahead.at(top + n / Panels, first_panel + n % Panels));
    }
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < args.depth; ++k) {
    const float* const line = panels + k * args.panel.row_stride;
#pragma GCC unroll 32
    for (int n = 0; n < Rows * kAcross; ++n) {
      const int j = n % kAcross;
      const auto* const part =
          reinterpret_cast<const Unaligned<V>*>(line + j / kToAPanel * args.panel_stride);
      sums[n / kAcross][j] += *left.at(n / kAcross, k) * part[j % kToAPanel].vector;
    }
  }
  if (args.addend.data != nullptr) {
    const Matrix addend = args.addend.from(top, first_panel * kPanelWidth);
#pragma GCC unroll 32
    for (int n = 0; n < Rows * kAcross; ++n) {
      const auto* const row = reinterpret_cast<const Unaligned<V>*>(addend.at(n / kAcross, 0));
      sums[n / kAcross][n % kAcross] += row[n % kAcross].vector;
    }
  }
  const int64_t output_stride = args.output_stride;  // a store might change it, for all GCC knows
#pragma GCC unroll 32
  for (int n = 0; n < Rows * kAcross; ++n) {
    auto* const row = reinterpret_cast<Unaligned<V>*>(output + n / kAcross * output_stride);
    row[n % kAcross].vector = sums[n / kAcross][n % kAcross];
  }
}

// Three rounds of shuffles, each of which swaps blocks twice as large as the one before.
void transpose_8x8(const float* source, int64_t source_stride, float* target,
                   int64_t target_stride) {
  Vector a[kVector];
  Vector b[kVector];
#pragma GCC unroll 8
  for (int i = 0; i < kVector; ++i)
    a[i] = reinterpret_cast<const Unaligned<>*>(source + i * source_stride)->vector;
#pragma GCC unroll 4
  for (int i = 0; i < kVector; i += 2) {
    b[i] = __builtin_shufflevector(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    b[i + 1] = __builtin_shufflevector(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kVector; i += 2) {
    const int first = i / 4 * 4 + i % 4 / 2;
    a[i] = __builtin_shufflevector(b[first], b[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    a[i + 1] = __builtin_shufflevector(b[first], b[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    reinterpret_cast<Unaligned<>*>(target + i * target_stride)->vector =
        __builtin_shufflevector(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    reinterpret_cast<Unaligned<>*>(target + (i + 4) * target_stride)->vector =
        __builtin_shufflevector(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

template <class V, int Rows, int Panels>
void multiply_column(const PanelGemm& args, int64_t panel) {
  int64_t top = 0;
  // Eight rows run as 4 + 4, since a tile of two would leave the FMA units idle.
  for (; args.rows - top >= Rows && (Rows != 6 || args.rows - top != 8); top += Rows) {
    multiply_tile<V, Rows, Panels>(args, top, panel);
  }
  for (; args.rows - top >= 4; top += 4) multiply_tile<V, 4, Panels>(args, top, panel);
  for (; top < args.rows; ++top) multiply_tile<V, 1, Panels>(args, top, panel);
}

BRAID_AVX2 void multiply_tiles(const PanelGemm& args) {
  for (int64_t panel = 0; panel < args.panels; ++panel)
    multiply_column<Vector, kTileRows, 1>(args, panel);
}

BRAID_AVX512 void multiply_wide_tiles(const PanelGemm& args) {
  int64_t panel = 0;
  for (; panel + 4 <= args.panels; panel += 4)
    multiply_column<WideVector, kTileRows, 4>(args, panel);
  for (; panel < args.panels; ++panel) multiply_column<WideVector, 8, 1>(args, panel);
}

BRAID_AVX2 void copy_in_vectors(Matrix source, int64_t rows, int64_t columns, float* target,
                                int64_t target_stride) {
  const bool transposes = source.column_stride != 1;
  const int64_t whole_rows = transposes ? rows / kVector * kVector : rows;
  const int64_t whole_columns = columns / kVector * kVector;
  for (int64_t i = 0; i < whole_rows; i += transposes ? kVector : 1) {
    for (int64_t j = 0; j < whole_columns; j += kVector) {
      float* const place = target + i * target_stride + j;
      if (transposes) transpose_8x8(source.at(i, j), source.column_stride, place, target_stride);
      if (!transposes)
        reinterpret_cast<Unaligned<>*>(place)->vector =
            reinterpret_cast<const Unaligned<>*>(source.at(i, j))->vector;
    }
  }
  for (int64_t i = whole_columns == columns ? whole_rows : 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      target[i * target_stride + j] = *source.at(i, j);
    }
  }
}

}  // namespace

void panel_gemm(const PanelGemm& args) {
  has_avx512() ? multiply_wide_tiles(args) : multiply_tiles(args);
}

void copy_matrix(Matrix source, int64_t rows, int64_t columns, float* target,
                 int64_t target_stride) {
  copy_in_vectors(source, rows, columns, target, target_stride);
}

}  // namespace braid::cpu
