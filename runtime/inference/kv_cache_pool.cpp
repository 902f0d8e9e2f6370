#include "runtime/inference/kv_cache_pool.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "utils/error.h"

namespace braid {

at::Tensor KvCachePool::allocate(int64_t tokens) {
  require(tokens > 0, "a KV cache needs room for a token");
  for (Slab& slab : slabs_)
    std::erase_if(slab.slots, [](const auto& slot) { return slot.second.tensor.expired(); });
  std::erase_if(slabs_, [](const Slab& slab) { return slab.slots.empty(); });
  for (Slab& slab : slabs_) {
    if (at::Tensor slot = take_gap(slab, tokens); slot.defined()) return slot;
  }
  const at::Tensor memory = new_slab(tokens);
  return take(slabs_.emplace_back(Slab{memory.size(1)}), memory, 0, tokens);
}

at::Tensor KvCachePool::take_gap(Slab& slab, int64_t tokens) const {
  int64_t free_from = 0;
  for (const auto& [first, slot] : slab.slots) {
    if (first - free_from >= tokens) break;
    free_from = first + slot.tokens;
  }
  const at::Tensor any(slab.slots.begin()->second.tensor.lock());
  if (free_from + tokens > slab.tokens || !any.defined()) return {};
  return take(slab, any, free_from, tokens);
}

// No view, since a view would keep the tensor that it was made from alive.
at::Tensor KvCachePool::take(Slab& slab, const at::Tensor& memory, int64_t first,
                             int64_t tokens) const {
  at::Tensor slot = at::empty({0}, options_)
                        .set_(memory.storage(), first * width_, {layers_, tokens, width_},
                              {slab.tokens * width_, width_, 1});
  slab.slots.emplace(first, Slot{tokens, decltype(Slot::tensor)(slot.getIntrusivePtr())});
  return slot;
}

at::Tensor KvCachePool::new_slab(int64_t least_tokens) const {
  int64_t held = 0;
  for (const Slab& slab : slabs_) held += slab.tokens;
  const auto token_bytes = layers_ * width_ * static_cast<int64_t>(options_.dtype().itemsize());
  const int64_t wanted = slab_bytes_ > 0 ? std::max(held / 2, slab_bytes_ / token_bytes) : 0;
  try {
    return at::empty({layers_, std::max(wanted, least_tokens), width_}, options_);
  } catch (const c10::OutOfMemoryError&) {
    return at::empty({layers_, least_tokens, width_}, options_);
  }
}

}  // namespace braid
