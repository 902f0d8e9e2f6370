#pragma once

#include <vector>

#include "kernels/attention.h"

namespace braid {

// One text's share of a block's pass.
struct CachedText {
  // Contiguous [tokens, 2 * keys * size]: each token's keys and then its values. The last rows are
  // for the fresh tokens.
  at::Tensor cache;
  int64_t fresh;  // at least 1
};

struct CachedTexts {
  std::vector<CachedText> texts;
  at::Tensor bounds;  // their cached_bounds(), which are the same for every block
};

// int32 [2, texts + 1] on the caches' device: where each text begins among all the fresh tokens,
// and among all the caches' rows.
at::Tensor cached_bounds(const std::vector<CachedText>& texts);

// attention_forward for the fresh tokens of several texts, which lie end to end as the one sample
// of `packed`. It writes their keys and values into the caches. No text sees another, and none is
// padded. The fused form on a GPU takes them all in one launch of flash attention's ragged kernel.
at::Tensor cached_attention(Kernels kernels, const at::Tensor& packed, Heads heads,
                            const CachedTexts& cached);

}  // namespace braid
