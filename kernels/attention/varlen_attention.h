#pragma once

#include "kernels/attention/attention.h"

// Varlen attention (see attention.h) on a CPU: LibTorch's flash kernel on each document in turn.
namespace braid {

AttentionOutput cpu_varlen_attention(const at::Tensor& packed, GqaHeads heads,
                                     const at::Tensor& cu_seqlens);

QkvGradients cpu_varlen_attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                           GqaHeads heads, const AttentionOutput& attended,
                                           const at::Tensor& cu_seqlens);

}  // namespace braid
