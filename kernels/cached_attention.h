#pragma once

#include "kernels/attention.h"

namespace braid {

// One block's keys and values of the tokens so far, each [samples, keys, positions, size].
struct KeyValueCache {
  at::Tensor keys;
  at::Tensor values;
};

// attention_forward for tokens that continue what the cache holds, and that it holds afterwards.
// `positions` is int64 [samples, tokens]; each token sees those up to its own position.
at::Tensor cached_attention(const at::Tensor& packed, Heads heads, const at::Tensor& positions,
                            const KeyValueCache& cache);

}  // namespace braid
