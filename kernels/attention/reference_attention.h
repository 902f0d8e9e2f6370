#pragma once

#include "kernels/attention/attention.h"

// Attention as plain operations in float, one sample at a time, and what the back ends share.
namespace braid {

// What keeps a query from a key.
struct AttentionMask {
  bool is_causal = true;
  at::Tensor cu_seqlens;  // cu_seqlens, as attention.h has them; may be undefined
  at::Tensor rows;        // the queries' places among the keys; undefined if they are 0, 1, 2...
};

// [samples, sequence, heads * size] as [samples, heads, sequence, size], and back.
at::Tensor by_head(const at::Tensor& rows, GqaHeads heads);
at::Tensor by_token(const at::Tensor& headed);

AttentionOutput reference_attention(const Qkv& qkv, GqaHeads heads, const AttentionMask& mask);

// `gradient` and the results are by head.
Qkv reference_attention_backward(const at::Tensor& gradient, const Qkv& qkv, GqaHeads heads,
                                 const AttentionOutput& attended, const AttentionMask& mask);

}  // namespace braid
