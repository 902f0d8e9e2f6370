#pragma once

#include <vector>

#include "kernels/attention/attention.h"

namespace braid {

// One text's share of a block's pass.
struct CachedSequence {
  // Contiguous [tokens, 2 * keys * size]: each token's keys and then its values. The last rows are
  // for the fresh tokens.
  at::Tensor cache;
  int64_t query_len;  // at least 1
};

struct CachedBatch {
  std::vector<CachedSequence> sequences;
  at::Tensor cu_seqlens;  // their cached_cu_seqlens(), which are the same for every block
};

// int32 [2, texts + 1] on the caches' device: where each text begins among all the fresh tokens,
// and among all the caches' rows.
at::Tensor cached_cu_seqlens(const std::vector<CachedSequence>& sequences);

// attention_forward for the fresh tokens of several texts, which lie end to end as the one sample
// of `packed`. It writes their keys and values into the caches. No text sees another, and none is
// padded. The fused form on a GPU takes them all in one launch of flash attention's ragged kernel.
at::Tensor kv_cache_attention(Kernels kernels, const at::Tensor& packed, GqaHeads heads,
                              const CachedBatch& cached);

}  // namespace braid
