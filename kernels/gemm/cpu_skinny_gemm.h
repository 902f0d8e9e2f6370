#pragma once

#include "kernels/gemm/gemm.h"

// An fp32 GEMM with few rows (small M), as in decoding. It is bound by reading the weights, so they
// are read once, in order, and are not packed.
namespace braid::cpu {

// Both operands must be contiguous along K, and K a multiple of a cache line.
bool supports_skinny_gemm(const GemmArgs& args);

// Batch-invariant: a row's bits depend neither on the other rows nor on the threads.
void skinny_gemm(const GemmArgs& args);

}  // namespace braid::cpu
