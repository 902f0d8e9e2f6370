#pragma once

#include "kernels/activation.h"
#include "kernels/gemm/gemm.h"

// A linear layer's GEMMs: forward, dgrad and wgrad. The weight is [outputs, inputs].
namespace braid {

// `bias` and `residual`, which has the output's shape, are added if they are defined.
at::Tensor linear_forward(Kernels kernels, const GemmOperand& input, const GemmOperand& weight,
                          const at::Tensor& bias = {}, const at::Tensor& residual = {});

at::Tensor linear_dgrad(Kernels kernels, const GemmOperand& gradient, const GemmOperand& weight);

// Accumulates in the GEMM itself, in fp32: Megatron-LM's gradient accumulation fusion.
void accumulate_wgrad(Kernels kernels, const at::Tensor& weight_gradient,
                      const GemmOperand& gradient, const GemmOperand& input);

// The two functions below run as one kernel where the GemmAutotuner has found that faster.

struct ActivationPair {
  at::Tensor pre_act;
  at::Tensor post_act;
};

// linear_forward, and then activation_forward.
ActivationPair linear_and_activation(Kernels kernels, const GemmOperand& input,
                                     const GemmOperand& weight, const at::Tensor& bias,
                                     Activation activation, const Epilogue& epilogue);

// linear_dgrad, and then activation_backward, which may overwrite `pre_act`.
at::Tensor linear_dgrad_dact(Kernels kernels, const GemmOperand& gradient,
                             const GemmOperand& weight, Activation activation,
                             const at::Tensor& pre_act, const Epilogue& epilogue);

}  // namespace braid
