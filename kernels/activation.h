#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/epilogue.h"
#include "kernels/kernels.h"

namespace braid {

enum class Activation : uint8_t {
  gelu,    // the tanh form
  swiglu,  // a row's first half gates its second, so the output is half as wide
};

at::Tensor activation_forward(Kernels kernels, Activation activation, const at::Tensor& input,
                              const Epilogue& epilogue = {});

// The input's gradient, which overwrites it unless it is FP8.
at::Tensor activation_backward(Kernels kernels, Activation activation, const at::Tensor& input,
                               const at::Tensor& gradient, const Epilogue& epilogue = {});

}  // namespace braid
