#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/epilogue.h"
#include "kernels/kernels.h"

// The MLP's activations, GELU and SwiGLU.
namespace braid {

enum class Activation : uint8_t {
  gelu,    // the tanh approximation
  swiglu,  // silu(a row's first half) * its second half
};

at::Tensor activation_forward(Kernels kernels, Activation activation, const at::Tensor& input,
                              const Epilogue& epilogue = {});

// Returns the input's gradient, which overwrites `input` unless the epilogue casts it to FP8.
at::Tensor activation_backward(Kernels kernels, Activation activation, const at::Tensor& input,
                               const at::Tensor& gradient, const Epilogue& epilogue = {});

}  // namespace braid
