#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/attention/attention_op.h"
#include "kernels/kernels.h"

// Causal grouped-query attention (GQA) on packed QKV: [samples, sequence, heads * size], with the
// query heads first, then keys, then values. The fused form is gpu_attention.h on a GPU, and
// cpu_attention.h or LibTorch's flash kernel on a CPU. Every form's memory is linear in the length.
//
// `cu_seqlens`, if defined, selects varlen attention: a token sees only its own document. It is
// int32 [documents + 1] on the device: each document's offset among all the samples' tokens, then
// the total. No document may span two samples, nor on a CPU be empty. `max_seqlen`, unless it is 0,
// bounds their lengths.
namespace braid {

// Queries, keys and values, or their gradients, each [samples, heads, sequence, size].
using Qkv = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// Returns views.
Qkv split_qkv(const at::Tensor& packed, GqaHeads heads);

struct AttentionOutput {
  at::Tensor output;       // [samples, sequence, queries * value_size]
  at::Tensor log_sum_exp;  // float [samples, queries, sequence]
};

AttentionOutput attention_forward(Kernels kernels, const at::Tensor& packed, const AttentionOp& op,
                                  const at::Tensor& cu_seqlens = {}, int64_t max_seqlen = 0);

// Each is contiguous, and [samples, sequence, heads * size]. pack_qkv_gradients() packs them.
struct QkvGradients {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
};

// If `attended` covers further keys or a sink too, returns only these keys' share.
QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient,
                                const at::Tensor& packed, const AttentionOp& op,
                                const AttentionOutput& attended, const at::Tensor& cu_seqlens = {},
                                int64_t max_seqlen = 0);

// Operands of different lengths, for context parallelism. Both may be strided views.
struct SplitQkv {
  at::Tensor queries;          // [samples, tokens, queries * size]
  at::Tensor keys_and_values;  // [samples, other tokens, keys * (size + value_size)]
};

// A causal mask is aligned to the bottom right: the queries are the last of the keys' tokens.
struct AttentionMask {
  bool is_causal = true;  // or else all queries see all keys, whatever the window
  at::Tensor cu_seqlens;  // of the keys
  int64_t max_seqlen = 0;

  // The same documents' bounds among the queries, if those are fewer. Some may then be empty.
  at::Tensor query_cu_seqlens;

  // For the reference form alone: the queries' positions among the keys, if they are not the last.
  at::Tensor rows;
};

AttentionOutput attention_forward(Kernels kernels, const SplitQkv& input, const AttentionOp& op,
                                  const AttentionMask& mask);
QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient, const SplitQkv& input,
                                const AttentionOp& op, const AttentionOutput& attended,
                                const AttentionMask& mask);

}  // namespace braid
