#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <vector>

namespace braid {

// Allocates sequences' KV caches as slots of a few large slabs, so that one attention launch reads
// a slab's caches in place. It owns no memory: a slot is free once no copy of its tensor is left,
// and a slab goes back to the allocator with its last slot. Not thread-safe.
class KvCachePool {
 public:
  // If there is room, a new slab has `slab_bytes` or half as much as all the others, whichever is
  // more. With 0, each cache is a slab of its own.
  KvCachePool(int64_t layers, int64_t width, at::TensorOptions options, int64_t slab_bytes)
      : layers_(layers), width_(width), options_(options), slab_bytes_(slab_bytes) {}

  // [layers, tokens, width], of which each layer is contiguous.
  at::Tensor allocate(int64_t tokens);

 private:
  struct Slot {
    int64_t tokens;
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
  };
  struct Slab {
    int64_t tokens;
    std::map<int64_t, Slot> slots;  // by first token
  };

  // Undefined if no gap is long enough.
  at::Tensor take_gap(Slab& slab, int64_t tokens) const;

  // `memory` is any tensor in the slab's storage.
  at::Tensor take(Slab& slab, const at::Tensor& memory, int64_t first, int64_t tokens) const;
  at::Tensor new_slab(int64_t least_tokens) const;

  int64_t layers_;
  int64_t width_;
  at::TensorOptions options_;
  int64_t slab_bytes_;
  std::vector<Slab> slabs_;
};

}  // namespace braid
