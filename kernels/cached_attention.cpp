#include "kernels/cached_attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/scaled_dot_product_attention.h>

namespace braid {

at::Tensor cached_attention(const at::Tensor& packed, Heads heads, const at::Tensor& positions,
                            const KeyValueCache& cache) {
  const auto [queries, keys, values] = unpack_heads(packed, heads);
  const at::Tensor places = positions.unsqueeze(1).unsqueeze(3);
  cache.keys.scatter_(2, places.expand_as(keys), keys);
  cache.values.scatter_(2, places.expand_as(values), values);
  const at::Tensor visible = at::arange(cache.keys.size(2), positions.options()).le(places);
  return at::scaled_dot_product_attention(queries, cache.keys, cache.values, visible,
                                          /*dropout_p=*/0, /*is_causal=*/false,
                                          /*scale=*/std::nullopt, /*enable_gqa=*/true)
      .transpose(1, 2)
      .flatten(2);
}

}  // namespace braid
