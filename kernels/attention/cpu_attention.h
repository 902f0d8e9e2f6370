#pragma once

#include "kernels/attention/attention.h"
#include "kernels/cpu/microkernel.h"
#include "utils/integers.h"

// Braid's own CPU flash attention for attention.h, which computes in float. It skips masked scores
// in blocks of 32 keys, where LibTorch's kernel skips only blocks of 512.
namespace braid::cpu {

// Each document's range among all the samples' tokens.
std::vector<Interval> document_ranges(const at::Tensor& packed, const at::Tensor& cu_seqlens);

bool supports_attention(const at::Tensor& packed, GqaHeads heads);

AttentionOutput attention(const at::Tensor& packed, GqaHeads heads, const at::Tensor& cu_seqlens,
                          const Microkernel& microkernel = float_microkernel());

QkvGradients attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                GqaHeads heads, const AttentionOutput& attended,
                                const at::Tensor& cu_seqlens,
                                const Microkernel& microkernel = float_microkernel());

}  // namespace braid::cpu
