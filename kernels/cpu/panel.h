#pragma once

#include <cstdint>

// What the products and attention of this folder are made of. All of it needs has_avx2().
namespace braid::cpu {

// One panel's tile fills twelve of AVX2's sixteen registers. AVX-512 takes four at a time.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kPanelWidth = 16;

// Element (i, j) is at data[i * row_step + j * column_step].
struct Matrix {
  const float* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 1;

  const float* at(int64_t row, int64_t column) const {
    return data + row * row_step + column * column_step;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_step, column_step};
  }
  Matrix transposed() const { return {data, column_step, row_step}; }
};

// output = addend + left x panel, which are [rows, depth] and [depth, kPanelWidth].
struct PanelProduct {
  int64_t rows;
  int64_t depth;
  Matrix left;
  Matrix panel;  // its column step is 1, as is the addend's
  float* output;
  int64_t output_step = kPanelWidth;
  Matrix addend = {};  // may be the output, or have no data
  int64_t panels = 1;  // side by side in the output, and this far apart in memory
  int64_t panel_step = 0;
  Matrix ahead = {};  // element (row, panel) is fetched into the cache meanwhile, if there is data
};

// Into the second cache. Any address will do.
inline void fetch(const float* address) { __builtin_prefetch(address, /*rw=*/0, /*locality=*/2); }

void multiply_panel(const PanelProduct& product);

// One of the source's steps is 1.
void copy_matrix(Matrix source, int64_t rows, int64_t columns, float* target, int64_t target_step);

}  // namespace braid::cpu
