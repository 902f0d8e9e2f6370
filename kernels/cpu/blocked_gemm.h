#pragma once

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/microkernel.h"

namespace braid::cpu {

// output = left x right + addend. The last two are row-major floats.
struct BlockedGemm {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix left;
  Matrix right;
  Matrix output;
  Matrix addend;  // may be the output, have a row stride of 0, or have no data
};

// A cache-blocked, multithreaded GEMM, whose bits do not depend on the threads. A microkernel that
// takes pairs needs a wgrad's operands: bfloat16, with `left` column-major and `right` row-major.
// For the others, bfloat16 is widened as it is packed.
void blocked_gemm(const BlockedGemm& args, const Microkernel& microkernel);

}  // namespace braid::cpu
