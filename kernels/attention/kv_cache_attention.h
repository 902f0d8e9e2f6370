#pragma once

#include <vector>

#include "kernels/attention/attention.h"

namespace braid {

// One sequence's KV cache for one layer, in a prefill or decode pass.
struct CachedSequence {
  // Contiguous [tokens, 2 * keys * size]: each token's keys and then its values. The last
  // `query_len` rows are for the new tokens.
  at::Tensor cache;
  int64_t query_len;  // at least 1
};

struct CachedBatch {
  std::vector<CachedSequence> sequences;
  at::Tensor cu_seqlens;  // from cached_cu_seqlens(); the same for every layer
};

// int32 [2, sequences + 1] on the caches' device: cu_seqlens_q, then cu_seqlens_k.
at::Tensor cached_cu_seqlens(const std::vector<CachedSequence>& sequences);

// Inference attention for a varlen batch: `packed` is one sample that holds all the sequences' new
// tokens, unpadded. Appends their keys and values to the caches, and attends within each sequence.
// The fused form on a GPU is one launch of FlashAttention's varlen kernel.
at::Tensor kv_cache_attention(Kernels kernels, const at::Tensor& packed, GqaHeads heads,
                              const CachedBatch& cached);

}  // namespace braid
