#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <vector>

namespace braid {

// Allocates sequences' KV caches as slots of a few large slabs, so that one attention launch reads
// a slab's caches in place. A slot is free again once no copy of its tensor is left. A new slab is
// as large as all others together, if there is room for that. Not thread-safe.
class KvCachePool {
 public:
  KvCachePool(int64_t layers, int64_t width, at::TensorOptions options)
      : layers_(layers), width_(width), options_(options) {}

  // [layers, tokens, width], of which each layer is contiguous.
  at::Tensor allocate(int64_t tokens);

 private:
  struct Slab {
    at::Tensor memory;
    std::map<int64_t, at::Tensor> slots;  // by first token

    // Undefined if no gap is long enough.
    at::Tensor take(int64_t tokens);
  };

  at::Tensor new_slab(int64_t least_tokens) const;

  int64_t layers_;
  int64_t width_;
  at::TensorOptions options_;
  std::vector<Slab> slabs_;
};

}  // namespace braid
