#pragma once

#include "kernels/attention/attention.h"

// Unfused fp32 attention, one sample at a time, and the mask and layouts that the back ends share.
namespace braid {

struct AttentionMask {
  bool is_causal = true;
  at::Tensor cu_seqlens;  // see attention.h; may be undefined
  int64_t max_seqlen = 0;
  at::Tensor rows;  // the queries' positions among the keys; undefined means 0, 1, 2...
};

// [samples, sequence, heads * size] as [samples, heads, sequence, size], and back.
at::Tensor by_head(const at::Tensor& rows, GqaHeads heads);
at::Tensor by_token(const at::Tensor& headed);

AttentionOutput reference_attention(const Qkv& qkv, GqaHeads heads, const AttentionMask& mask);

// `gradient` and the results are [samples, heads, sequence, size].
Qkv reference_attention_backward(const at::Tensor& gradient, const Qkv& qkv, GqaHeads heads,
                                 const AttentionOutput& attended, const AttentionMask& mask);

}  // namespace braid
