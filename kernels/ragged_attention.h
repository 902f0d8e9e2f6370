#pragma once

#include "kernels/attention.h"

// The fused form of attention.h for isolated documents, which it takes end to end as one list of
// tokens. A GPU runs them all in one launch, and a CPU runs them one by one.
namespace braid {

Attended ragged_attention(const at::Tensor& packed, Heads heads, const at::Tensor& documents);

QkvGradients ragged_attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                       Heads heads, const Attended& attended,
                                       const at::Tensor& documents);

}  // namespace braid
