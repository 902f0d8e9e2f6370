#pragma once

#include "kernels/attention/attention.h"

// Braid's own fp32 CPU kernel for attention.h. It skips all masked scores but half a tile, where
// LibTorch's kernel skips only blocks of 512 keys.
namespace braid::cpu {

bool supports_attention(const at::Tensor& packed, GqaHeads heads);

AttentionOutput attention(const at::Tensor& packed, GqaHeads heads, const at::Tensor& cu_seqlens);

QkvGradients attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                GqaHeads heads, const AttentionOutput& attended,
                                const at::Tensor& cu_seqlens);

}  // namespace braid::cpu
