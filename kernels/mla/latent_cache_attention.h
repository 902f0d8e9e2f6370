#pragma once

#include "kernels/attention/kv_cache_attention.h"

// Multi-head latent attention's keys and values, and inference from a cache of their latents.
namespace braid {

// Writes [tokens, heads * (size + value_size)] keys and then values. `expanded` has, for each head,
// the first part of its key and then its value. `rope_keys` are the rest of every head's key.
void pack_latent_kv(const at::Tensor& packed, const at::Tensor& expanded,
                    const at::Tensor& rope_keys, GqaHeads heads);

// As kv_cache_attention(), where a cache's row is a token's latent and then its RoPE key, and
// `weight` expands a latent. `queries` and `new_rows` are the new tokens', and the result is
// [tokens, heads * value_size]. A prefill expands its cache. A decode step absorbs the weight into
// its query and its output instead, and so reads nothing else.
at::Tensor latent_cache_attention(Kernels kernels, const at::Tensor& queries,
                                  const at::Tensor& new_rows, const at::Tensor& weight,
                                  const AttentionOp& op,
                                  const std::vector<CachedSequence>& sequences);

}  // namespace braid
