#pragma once

#include "kernels/attention/attention.h"

// Unfused fp32 attention, for a block of one sample's queries at a time and the keys that those may
// see; and the layouts that the back ends share.
namespace braid {

// [samples, sequence, heads * size] as [samples, heads, sequence, size], and back.
at::Tensor by_head(const at::Tensor& rows, GqaHeads heads);
at::Tensor by_value_head(const at::Tensor& rows, GqaHeads heads);  // for values and outputs
at::Tensor by_token(const at::Tensor& headed);

AttentionOutput reference_attention(const Qkv& qkv, const AttentionOp& op,
                                    const AttentionMask& mask);

// `gradient` and the results are [samples, heads, sequence, size].
Qkv reference_attention_backward(const at::Tensor& gradient, const Qkv& qkv, const AttentionOp& op,
                                 const AttentionOutput& attended, const AttentionMask& mask);

}  // namespace braid
