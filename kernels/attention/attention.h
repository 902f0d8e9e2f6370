#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

// Causal grouped-query attention (GQA) on packed QKV: [samples, sequence, heads * size], with the
// query heads first, then keys, then values. The fused form is gpu_attention.h on a GPU, and
// cpu_attention.h or LibTorch's flash kernel on a CPU.
//
// `cu_seqlens`, if defined, selects varlen attention: a token sees only its own document. It is
// int32 [documents + 1] on the device: each document's offset among all the samples' tokens, then
// the total. No document may span two samples, nor on a CPU be empty. `max_seqlen`, unless it is 0,
// bounds their lengths.
namespace braid {

// The head counts and head_dim of grouped-query attention (GQA).
struct GqaHeads {
  int64_t queries;
  int64_t keys;  // key/value heads
  int64_t size;
};

// Queries, keys and values, or their gradients, each [samples, heads, sequence, size].
using Qkv = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// Returns views.
Qkv split_qkv(const at::Tensor& packed, GqaHeads heads);

struct AttentionOutput {
  at::Tensor output;       // [samples, sequence, queries * size]
  at::Tensor log_sum_exp;  // float [samples, queries, sequence]
};

AttentionOutput attention_forward(Kernels kernels, const at::Tensor& packed, GqaHeads heads,
                                  const at::Tensor& cu_seqlens = {}, int64_t max_seqlen = 0);

// Each is contiguous, and [samples, sequence, heads * size]. pack_qkv_gradients() packs them.
struct QkvGradients {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
};

// If `attended` covers further keys too, as in ring attention, returns only these keys' share.
QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient,
                                const at::Tensor& packed, GqaHeads heads,
                                const AttentionOutput& attended, const at::Tensor& cu_seqlens = {},
                                int64_t max_seqlen = 0);

// Ring attention's off-diagonal block: all queries see all keys. Both may be strided views.
struct NoncausalQkv {
  at::Tensor queries;          // [samples, tokens, queries * size]
  at::Tensor keys_and_values;  // [samples, other tokens, 2 * keys * size]
};

// As attention_forward and attention_backward, without a mask.
AttentionOutput noncausal_attention(Kernels kernels, const NoncausalQkv& input, GqaHeads heads);
QkvGradients noncausal_attention_backward(Kernels kernels, const at::Tensor& gradient,
                                          const NoncausalQkv& input, GqaHeads heads,
                                          const AttentionOutput& attended);

}  // namespace braid
