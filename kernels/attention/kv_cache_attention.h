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

// Copies the new tokens' rows, which are those of each sequence in turn, to the caches' ends.
void extend_caches(const at::Tensor& new_kv, const std::vector<CachedSequence>& sequences);

// The sequences whose caches lie in one buffer, as FlashAttention's varlen kernel takes them.
struct CacheGroup {
  size_t lowest;          // the sequence whose cache comes first in the buffer
  int64_t span;           // in tokens, from there to the end of the last cache
  at::Tensor query_rows;  // int64: theirs among all the new tokens. Undefined if they are all
  at::Tensor cu_seqlens_q;
  at::Tensor key_starts;  // from the lowest's, with one more entry than there are sequences
  at::Tensor key_lengths;
  int64_t max_query_len;
  int64_t max_key_len;
};

// Empty on a CPU. It holds for any layer whose caches lie as far apart as these.
std::vector<CacheGroup> group_caches(const std::vector<CachedSequence>& sequences);

struct CachedBatch {
  std::vector<CachedSequence> sequences;
  std::vector<CacheGroup> groups;
};

// Inference attention for a varlen batch: `packed` is one sample that holds all the sequences' new
// tokens, unpadded. Appends their keys and values to the caches, and attends within each sequence.
// The fused form on a GPU is one launch for each group, which reads the caches in place. With a
// window, only that much of a cache is read.
AttentionOutput kv_cache_attention(Kernels kernels, const at::Tensor& packed, const AttentionOp& op,
                                   const CachedBatch& cached);

}  // namespace braid
