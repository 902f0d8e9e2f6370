#pragma once

#include "kernels/gemm/gemm.h"

namespace braid::cpu {

// A cache-blocked fp32 GEMM. Its result is bitwise the same on any number of threads.
void gemm(const GemmArgs& args);

}  // namespace braid::cpu
