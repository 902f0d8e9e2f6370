#pragma once

#include "kernels/attention/attention.h"
#include "kernels/cpu/microkernel.h"
#include "utils/integers.h"

// Braid's own CPU flash attention for attention.h, which computes in float. It skips masked scores
// in blocks of 32 keys, where LibTorch's kernel skips only blocks of 512.
namespace braid::cpu {

struct Document {
  int64_t sample;
  Interval tokens;  // within it
};

// Without `cu_seqlens`, each sample is one.
std::vector<Document> documents_in(int64_t samples, int64_t length, const at::Tensor& cu_seqlens);

inline bool supports_attention(GqaHeads heads) {
  return heads.size % kColumnStep == 0 && heads.value_size % kColumnStep == 0;
}

// Causal. `cu_seqlens` are the keys'.
AttentionOutput attention(const SplitQkv& input, const AttentionOp& op,
                          const at::Tensor& cu_seqlens,
                          const Microkernel& microkernel = float_microkernel());

QkvGradients attention_backward(const at::Tensor& gradient, const SplitQkv& input,
                                const AttentionOp& op, const AttentionOutput& attended,
                                const at::Tensor& cu_seqlens,
                                const Microkernel& microkernel = float_microkernel());

}  // namespace braid::cpu
