#include "runtime/inference/kv_cache_pool.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "utils/error.h"

namespace braid {

at::Tensor KvCachePool::Slab::take(int64_t tokens) {
  int64_t free_from = 0;
  for (const auto& [first, slot] : slots) {
    if (first - free_from >= tokens) break;
    free_from = first + slot.size(1);
  }
  if (free_from + tokens > memory.size(1)) return {};
  return slots[free_from] = memory.narrow(1, free_from, tokens);
}

at::Tensor KvCachePool::allocate(int64_t tokens) {
  require(tokens > 0, "a KV cache needs room for a token");
  for (Slab& slab : slabs_)
    std::erase_if(slab.slots, [](const auto& slot) { return slot.second.use_count() == 1; });
  for (Slab& slab : slabs_) {
    if (at::Tensor slot = slab.take(tokens); slot.defined()) return slot;
  }
  std::erase_if(slabs_, [](const Slab& slab) { return slab.slots.empty(); });
  return slabs_.emplace_back(Slab{new_slab(tokens)}).take(tokens);
}

at::Tensor KvCachePool::new_slab(int64_t least_tokens) const {
  constexpr int64_t kFirstSlabBytes = 1 << 28;
  int64_t held = 0;
  for (const Slab& slab : slabs_) held += slab.memory.size(1);
  const auto token_bytes = layers_ * width_ * static_cast<int64_t>(options_.dtype().itemsize());
  // A CPU attends to each cache apart, and so gains nothing from a larger slab.
  int64_t tokens = options_.device().is_cuda() ? std::max(held, kFirstSlabBytes / token_bytes) : 0;
  for (; tokens > least_tokens; tokens /= 2) {
    try {
      return at::empty({layers_, tokens, width_}, options_);
    } catch (const c10::OutOfMemoryError&) {
      continue;
    }
  }
  return at::empty({layers_, least_tokens, width_}, options_);
}

}  // namespace braid
