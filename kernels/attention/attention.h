#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

// Causal attention with grouped queries, on a packed [samples, sequence, heads * size] tensor whose
// heads are the queries, then the keys, then the values. The fused form is gpu_attention.h's
// on a GPU, and on a CPU that of cpu/attention.h or else LibTorch's tiled one.
//
// `cu_seqlens`, if it is defined, is int32 [documents + 1] on the device: where each begins among
// all the samples' tokens, and then their end. None is empty or spans two samples. A token then
// sees only its own document, and the fused forms skip the rest: on a GPU, by flash attention's
// varlen kernel.
namespace braid {

struct GqaHeads {
  int64_t queries;
  int64_t keys;  // and as many values
  int64_t size;
};

// Queries, keys and values, or their gradients, each [samples, heads, sequence, size].
using Qkv = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// As views.
Qkv split_qkv(const at::Tensor& packed, GqaHeads heads);

struct AttentionOutput {
  at::Tensor output;       // [samples, sequence, queries * size]
  at::Tensor log_sum_exp;  // float [samples, queries, sequence]
};

AttentionOutput attention_forward(Kernels kernels, const at::Tensor& packed, GqaHeads heads,
                                  const at::Tensor& cu_seqlens = {});

// Each is contiguous, and [samples, sequence, heads * size]. pack_qkv_gradients() packs them.
struct QkvGradients {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
};

// If `attended` is the queries' attention over further keys too, the result is these keys' part.
QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient,
                                const at::Tensor& packed, GqaHeads heads,
                                const AttentionOutput& attended, const at::Tensor& cu_seqlens = {});

// Queries, and keys from before them, all of which they see. Both may be views of longer samples.
struct NoncausalQkv {
  at::Tensor queries;          // [samples, tokens, queries * size]
  at::Tensor keys_and_values;  // [samples, other tokens, 2 * keys * size]
};

// As the two above.
AttentionOutput noncausal_attention(Kernels kernels, const NoncausalQkv& input, GqaHeads heads);
QkvGradients noncausal_attention_backward(Kernels kernels, const at::Tensor& gradient,
                                          const NoncausalQkv& input, GqaHeads heads,
                                          const AttentionOutput& attended);

}  // namespace braid
