#include "runtime/inference/prefix_cache.h"

#include <algorithm>

namespace braid {

at::Tensor PrefixCache::logits_after(std::span<const int64_t> text) {
  constexpr size_t kMaxPrefillChunk = 1024;  // bounds the activations' memory
  if (!decoder_.keeps_cache(std::ssize(cached_), std::ssize(text))) cached_.clear();
  // The last token is always recomputed, for its logits.
  cached_.erase(std::ranges::mismatch(cached_, text.first(text.size() - 1)).in1, cached_.end());
  cached_.resize(cache_.reusable(std::ssize(cached_)));
  cache_ = decoder_.grow_kv_cache(cache_, std::ssize(text), decoder_.max_model_len());
  at::Tensor logits;
  while (cached_.size() < text.size()) {
    const auto chunk =
        text.subspan(cached_.size(), std::min(kMaxPrefillChunk, text.size() - cached_.size()));
    logits = decoder_.extend({{cache_, std::ssize(cached_), chunk, 1, std::ssize(text)}});
    cached_.insert(cached_.end(), chunk.begin(), chunk.end());
  }
  return logits[0].cpu();
}

}  // namespace braid
