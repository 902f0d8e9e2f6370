#pragma once

#include "kernels/gemm/gemm.h"

namespace braid::cpu {

// For float matrices. No sum's order depends on the threads, so the bits repeat on any number.
void gemm(const GemmArgs& args);

}  // namespace braid::cpu
