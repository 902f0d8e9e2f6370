#pragma once

#include "kernels/attention/attention.h"

// A CPU's fused form of attention.h for isolated documents, which it runs one by one.
namespace braid {

AttentionOutput cpu_varlen_attention(const at::Tensor& packed, GqaHeads heads,
                                     const at::Tensor& cu_seqlens);

QkvGradients cpu_varlen_attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                           GqaHeads heads, const AttentionOutput& attended,
                                           const at::Tensor& cu_seqlens);

}  // namespace braid
