#pragma once

#include "kernels/gemm/gemm_library.h"

// GEMMs with a fused activation epilogue, forward or backward, as cuDNN graphs compiled at run
// time. They take bfloat16, and run on the current stream.
namespace braid {

// Empty if cuDNN has no plan. Throws if all its plans fail to compile.
std::vector<CompiledFusion> compile_cudnn_fusions(const FusedGemmArgs& fusion, const GemmAlgo& gemm,
                                                  const at::Tensor& workspace);

FusedGemm load_cudnn_fusion(const GemmAlgo& gemm, const at::Tensor& workspace,
                            const std::string& bytes);

}  // namespace braid
