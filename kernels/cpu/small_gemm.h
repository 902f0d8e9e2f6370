#pragma once

#include "kernels/cpu/matrix.h"

namespace braid::cpu {

// Floats. The rows and the columns are multiples of 16, and the output is row-major.
struct SmallGemm {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix left;
  Matrix right;
  Matrix output;
  bool accumulates;
};

// A GEMM of operands that are in the cache, on the calling thread, which allocates nothing. Needs
// has_avx2().
void small_gemm(const SmallGemm& gemm);

}  // namespace braid::cpu
