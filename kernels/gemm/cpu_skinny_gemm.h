#pragma once

#include "kernels/gemm/gemm.h"

// A few rows times a large matrix of weights, as when each of a few texts gets its next token. The
// time goes into reading the weights, so they are read once, in order, and are not packed.
namespace braid::cpu {

// Both float factors must run along the depth, in whole cache lines.
bool supports_skinny_gemm(const GemmArgs& args);

// A row's bits depend neither on the other rows nor on the threads.
void skinny_gemm(const GemmArgs& args);

}  // namespace braid::cpu
