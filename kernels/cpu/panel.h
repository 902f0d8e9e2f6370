#pragma once

#include <cstdint>

// The register-blocked microkernel of the CPU's GEMM and attention, as in BLIS. Needs has_avx2().
namespace braid::cpu {

// One panel's tile fills 12 of AVX2's 16 registers. AVX-512 takes four panels at a time.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kPanelWidth = 16;

// Element (i, j) is at data[i * row_stride + j * column_stride].
struct Matrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  const float* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// output = addend + left x panel, which are [rows, depth] and [depth, kPanelWidth].
struct PanelGemm {
  int64_t rows;
  int64_t depth;
  Matrix left;
  Matrix panel;  // its column stride is 1, as is the addend's
  float* output;
  int64_t output_stride = kPanelWidth;
  Matrix addend = {};  // may be the output, or have no data
  int64_t panels = 1;  // side by side in the output, and panel_stride apart in memory
  int64_t panel_stride = 0;
  Matrix ahead = {};  // if set, element (row, panel) is prefetched meanwhile
};

// The address need not be valid.
inline void prefetch_l2(const float* address) {
  __builtin_prefetch(address, /*rw=*/0, /*locality=*/2);
}

void panel_gemm(const PanelGemm& args);

// One of the source's strides must be 1.
void copy_matrix(Matrix source, int64_t rows, int64_t columns, float* target,
                 int64_t target_stride);

}  // namespace braid::cpu
