#include "kernels/cpu/panel.h"

#include "kernels/cpu/processor.h"
#include "kernels/cpu/vectors.h"

namespace braid::cpu {
namespace {

constexpr int64_t kVector = 8;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the attributes
// Each sum is taken in the order of the depth, so every shape of tile gives the same bits.
template <class V, int Rows, int Panels>
void multiply_tile(const PanelProduct& product, int64_t top, int64_t first_panel) {
  constexpr int kToAPanel = kPanelWidth * sizeof(float) / sizeof(V);
  constexpr int kAcross = Panels * kToAPanel;
  const Matrix left = product.left.from(top, 0);
  const float* const panels = product.panel.data + first_panel * product.panel_step;
  float* const output = product.output + top * product.output_step + first_panel * kPanelWidth;
  V sums[Rows][kAcross] = {};
  if (product.ahead.data != nullptr) {
#pragma GCC unroll 32
    for (int n = 0; n < Rows * Panels; ++n) {
      __builtin_prefetch(output + n / Panels * product.output_step + n % Panels * kPanelWidth,
                         /*rw=*/1);
      fetch(product.ahead.at(top + n / Panels, first_panel + n % Panels));
    }
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < product.depth; ++k) {
    const float* const line = panels + k * product.panel.row_step;
#pragma GCC unroll 32
    for (int n = 0; n < Rows * kAcross; ++n) {
      const int j = n % kAcross;
      const auto* const part =
          reinterpret_cast<const Unaligned<V>*>(line + j / kToAPanel * product.panel_step);
      sums[n / kAcross][j] += *left.at(n / kAcross, k) * part[j % kToAPanel].vector;
    }
  }
  if (product.addend.data != nullptr) {
    const Matrix addend = product.addend.from(top, first_panel * kPanelWidth);
#pragma GCC unroll 32
    for (int n = 0; n < Rows * kAcross; ++n) {
      const auto* const row = reinterpret_cast<const Unaligned<V>*>(addend.at(n / kAcross, 0));
      sums[n / kAcross][n % kAcross] += row[n % kAcross].vector;
    }
  }
  const int64_t output_step = product.output_step;  // a store might change it, for all GCC knows
#pragma GCC unroll 32
  for (int n = 0; n < Rows * kAcross; ++n) {
    auto* const row = reinterpret_cast<Unaligned<V>*>(output + n / kAcross * output_step);
    row[n % kAcross].vector = sums[n / kAcross][n % kAcross];
  }
}

// Three rounds of shuffles, each of which swaps blocks twice as large as the one before.
void turn_square(const float* source, int64_t source_step, float* target, int64_t target_step) {
  Vector a[kVector];
  Vector b[kVector];
#pragma GCC unroll 8
  for (int i = 0; i < kVector; ++i)
    a[i] = reinterpret_cast<const Unaligned<>*>(source + i * source_step)->vector;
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
    reinterpret_cast<Unaligned<>*>(target + i * target_step)->vector =
        __builtin_shufflevector(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    reinterpret_cast<Unaligned<>*>(target + (i + 4) * target_step)->vector =
        __builtin_shufflevector(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

template <class V, int Rows, int Panels>
void multiply_column(const PanelProduct& product, int64_t panel) {
  int64_t top = 0;
  // Eight rows go as two fours, since two alone would leave the multipliers idle.
  for (; product.rows - top >= Rows && (Rows != 6 || product.rows - top != 8); top += Rows) {
    multiply_tile<V, Rows, Panels>(product, top, panel);
  }
  for (; product.rows - top >= 4; top += 4) multiply_tile<V, 4, Panels>(product, top, panel);
  for (; top < product.rows; ++top) multiply_tile<V, 1, Panels>(product, top, panel);
}

BRAID_AVX2 void multiply_tiles(const PanelProduct& product) {
  for (int64_t panel = 0; panel < product.panels; ++panel)
    multiply_column<Vector, kTileRows, 1>(product, panel);
}

BRAID_AVX512 void multiply_wide_tiles(const PanelProduct& product) {
  int64_t panel = 0;
  for (; panel + 4 <= product.panels; panel += 4)
    multiply_column<WideVector, kTileRows, 4>(product, panel);
  for (; panel < product.panels; ++panel) multiply_column<WideVector, 8, 1>(product, panel);
}

BRAID_AVX2 void copy_in_vectors(Matrix source, int64_t rows, int64_t columns, float* target,
                                int64_t target_step) {
  const bool turns = source.column_step != 1;
  const int64_t whole_rows = turns ? rows / kVector * kVector : rows;
  const int64_t whole_columns = columns / kVector * kVector;
  for (int64_t i = 0; i < whole_rows; i += turns ? kVector : 1) {
    for (int64_t j = 0; j < whole_columns; j += kVector) {
      float* const place = target + i * target_step + j;
      if (turns) turn_square(source.at(i, j), source.column_step, place, target_step);
      if (!turns)
        reinterpret_cast<Unaligned<>*>(place)->vector =
            reinterpret_cast<const Unaligned<>*>(source.at(i, j))->vector;
    }
  }
  for (int64_t i = whole_columns == columns ? whole_rows : 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) {
      target[i * target_step + j] = *source.at(i, j);
    }
  }
}

}  // namespace

void multiply_panel(const PanelProduct& product) {
  has_avx512() ? multiply_wide_tiles(product) : multiply_tiles(product);
}

void copy_matrix(Matrix source, int64_t rows, int64_t columns, float* target, int64_t target_step) {
  copy_in_vectors(source, rows, columns, target, target_step);
}

}  // namespace braid::cpu
