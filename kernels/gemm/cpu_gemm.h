#pragma once

#include "kernels/cpu/microkernel.h"
#include "kernels/gemm/gemm.h"

// The CPU's GEMMs that are faster than LibTorch's. They need has_avx2().
namespace braid::cpu {

// False, with nothing run, where LibTorch's is the fastest on this processor. Only the processor
// and the operands' shapes, strides and dtypes decide.
bool try_gemm(const GemmArgs& args);

// blocked_gemm() on tensors.
void gemm(const GemmArgs& args, const Microkernel& microkernel);

// MKL's bfloat16 GEMM with a float output, which uses AMX or AVX-512 BF16 on Intel's processors.
// LibTorch has no operator for it. False, with nothing run, if this LibTorch lacks MKL.
bool try_mkl_gemm(const GemmArgs& args);

}  // namespace braid::cpu
