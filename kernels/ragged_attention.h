#pragma once

#include "kernels/attention.h"

// A CPU's fused form of attention.h for isolated documents, which it runs one by one.
namespace braid {

Attended ragged_attention(const at::Tensor& packed, Heads heads, const at::Tensor& documents);

QkvGradients ragged_attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                       Heads heads, const Attended& attended,
                                       const at::Tensor& documents);

}  // namespace braid
