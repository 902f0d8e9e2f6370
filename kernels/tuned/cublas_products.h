#pragma once

#include "kernels/tuned/library.h"

namespace braid {

// cuBLASLt's first few algorithms, for bfloat16 or FP8 factors. They run on the current stream.
std::vector<ProductRun> cublas_ways(const Product& product, const at::Tensor& workspace);

}  // namespace braid
