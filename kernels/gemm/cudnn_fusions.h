#pragma once

#include "kernels/gemm/gemm_library.h"

// Products with the activation, or its gradient, as their epilogue: cuDNN graphs, which it compiles
// for the card at hand. They take bfloat16, and run on the current stream.
namespace braid {

// Empty if cuDNN has no kernel for it. Throws if all that it has fail to compile.
std::vector<CompiledFusion> compile_cudnn_fusions(const FusedGemmArgs& fusion, const GemmAlgo& gemm,
                                                  const at::Tensor& workspace);

FusedGemm load_cudnn_fusion(const GemmAlgo& gemm, const at::Tensor& workspace,
                            const std::string& bytes);

}  // namespace braid
