#pragma once

#include "kernels/gemm/gemm_library.h"

namespace braid {

// cuBLASLt's top heuristic algorithms, for bfloat16 or FP8. They run on the current stream.
std::vector<GemmAlgo> cublas_algos(const GemmArgs& args, const at::Tensor& workspace);

}  // namespace braid
