#pragma once

#include "kernels/reference_attention.h"

// Attention by cuDNN or by flash attention, through LibTorch. Only the second is varlen.
namespace braid {

// The first of cuDNN, flash attention and the reference that the Kernels allow, that takes these
// operands, and that their Verifier has passed. It is the same for a backward as for its forward.
AttentionBackend gpu_attention_backend(Kernels kernels, const Qkv& qkv, Heads heads,
                                       const AttentionMask& mask);

// The same for varlen flash attention alone. `any` has the operands' dtype and device.
bool may_use_varlen_flash(Kernels kernels, const at::Tensor& any, Heads heads);

// As reference_attention() and its backward, by cuDNN or flash attention.
Attended gpu_attention(AttentionBackend backend, const Qkv& qkv, const AttentionMask& mask);
Qkv gpu_attention_backward(AttentionBackend backend, const at::Tensor& gradient, const Qkv& qkv,
                           Heads heads, const Attended& attended, const AttentionMask& mask);

}  // namespace braid
