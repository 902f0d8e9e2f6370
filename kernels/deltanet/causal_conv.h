#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

// The short convolution of a Gated DeltaNet: causal, depthwise, and followed by SiLU. A token sees
// none before its document's first.
namespace braid {

struct CausalConvArgs {
  at::Tensor input;      // [sequences, length, channels]: some columns of a contiguous tensor
  at::Tensor weight;     // [channels, 1, taps], whose last tap is the token's own
  at::Tensor positions;  // int64, one for each token: from 0 in each document
  at::Tensor history;    // [sequences, taps - 1, channels]: the inputs before. Undefined: none

  int64_t taps() const { return weight.size(2); }
};

at::Tensor causal_conv(Kernels kernels, const CausalConvArgs& args);

struct CausalConvGradients {
  at::Tensor weight;   // float
  at::Tensor history;  // undefined without one
};

// Overwrites `gradient`. The input's gradient goes to `of_input`, which is laid out as the input.
CausalConvGradients causal_conv_backward(Kernels kernels, const at::Tensor& gradient,
                                         const CausalConvArgs& args, const at::Tensor& of_input);

}  // namespace braid
