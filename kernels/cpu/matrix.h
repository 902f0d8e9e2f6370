#pragma once

#include <cstdint>

// Strided matrices for the CPU's GEMM and attention, and the copies that pack them.
namespace braid::cpu {

// Float or bfloat16. Strides count elements, and one of them is 1.
struct Matrix {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  bool is_bf16 = false;

  int64_t element_size() const { return is_bf16 ? 2 : 4; }
  bool is_row_major() const { return column_stride == 1; }

  char* at(int64_t row, int64_t column) const {
    return static_cast<char*>(data) + (row * row_stride + column * column_stride) * element_size();
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride, is_bf16};
  }
  Matrix transposed() const { return {data, column_stride, row_stride, is_bf16}; }
};

// Copies with any conversion and transposition. Needs has_avx2().
void copy_matrix(Matrix source, int64_t rows, int64_t columns, Matrix target);

// Dense panels of 32-bit words, `stride` words apart. Each has the next `width` of a matrix's
// columns, which is a multiple of 8.
struct Panels {
  float* data;
  int64_t width;
  int64_t stride = 0;
  bool has_pairs = false;  // VNNI: a word is one column of two rows of row-major bfloat16
};

// What lies past the source's last column, or past its last row in a pair, is zero.
void pack_panels(Matrix source, int64_t rows, int64_t columns, const Panels& panels);

}  // namespace braid::cpu
