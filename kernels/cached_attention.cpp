#include "kernels/cached_attention.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <array>

#include "kernels/cpu/lone_queries.h"
#include "kernels/gpu_attention.h"

namespace braid {
namespace {

// `fresh` is [tokens, 2 * keys * size].
void extend_caches(const at::Tensor& fresh, const std::vector<CachedText>& texts) {
  std::vector<at::Tensor> ends;
  std::vector<int64_t> counts;
  for (const CachedText& text : texts) {
    ends.push_back(text.cache.slice(0, -text.fresh));
    counts.push_back(text.fresh);
  }
  at::_foreach_copy_(ends, fresh.contiguous().split_with_sizes(counts));
}

// In these three, `queries` and the result are [tokens, heads, size].
at::Tensor attend_one_text(const at::Tensor& queries, Heads heads, const at::Tensor& cache) {
  const int64_t fresh = queries.size(0);
  const int64_t length = cache.size(0);
  const at::Tensor both = cache.view({length, 2, 1, heads.keys, heads.size}).movedim(0, 3);
  if (cache.is_cuda()) {  // LibTorch would choose a back end that nothing has checked
    const at::Tensor rows = at::arange(length - fresh, length, cache.options().dtype(at::kLong));
    return reference_attention({queries.transpose(0, 1).unsqueeze(0), both[0], both[1]}, heads,
                               {.rows = rows})
        .output.reshape(queries.sizes());
  }
  const at::Tensor visible =
      at::ones({fresh, length}, cache.options().dtype(at::kBool)).tril_(length - fresh);
  return at::scaled_dot_product_attention(queries.transpose(0, 1).unsqueeze(0), both[0], both[1],
                                          visible, /*dropout_p=*/0, /*is_causal=*/false,
                                          /*scale=*/std::nullopt, /*enable_gqa=*/true)[0]
      .transpose(0, 1);
}

at::Tensor attend_text_by_text(Kernels kernels, const at::Tensor& queries, Heads heads,
                               const std::vector<CachedText>& texts) {
  const bool has_own_form = kernels.has_cpu_tiles() && queries.scalar_type() == at::kFloat;
  at::Tensor output = queries.new_empty(queries.sizes());
  std::vector<cpu::LoneQuery> lone;
  int64_t first = 0;
  for (const auto& [cache, fresh] : texts) {
    if (fresh == 1 && has_own_form) {
      lone.push_back({queries.const_data_ptr<float>() + first * queries.stride(0),
                      cache.const_data_ptr<float>(), cache.size(0),
                      output.data_ptr<float>() + first * output.stride(0)});
    } else {
      output.narrow(0, first, fresh)
          .copy_(attend_one_text(queries.narrow(0, first, fresh), heads, cache));
    }
    first += fresh;
  }
  cpu::attend_lone_queries(lone, heads);
  return output;
}

// Joining the caches copies them, which costs a GPU less than a launch for each would. Flash
// attention's causal mask ends at the last key, as it should here.
at::Tensor attend_at_once(const at::Tensor& queries, Heads heads, const CachedTexts& cached) {
  std::vector<at::Tensor> caches;
  int64_t most_fresh = 0;
  int64_t longest = 0;
  for (const CachedText& text : cached.texts) {
    caches.push_back(text.cache);
    most_fresh = std::max(most_fresh, text.fresh);
    longest = std::max(longest, text.cache.size(0));
  }
  const at::Tensor both = at::cat(caches).view({-1, 2, heads.keys, heads.size});
  return std::get<0>(at::_flash_attention_forward(
      queries.contiguous(), both.select(1, 0), both.select(1, 1), cached.bounds[0],
      cached.bounds[1], most_fresh, longest, /*dropout_p=*/0, /*is_causal=*/true,
      /*return_debug_mask=*/false));
}

// Flash attention has one kernel for a batch of lone queries, and another for the rest.
bool at_once_matches(const at::Tensor& any, Heads heads) {
  RandomOperands random(any.device());
  const auto cache = [&](int64_t length) {
    return random.like(any.new_empty({length, 2 * heads.keys * heads.size}));
  };
  return std::ranges::all_of(std::array{1, 65}, [&](int64_t fresh) {
    const std::vector<CachedText> texts{{cache(300), 1}, {cache(70), fresh}, {cache(1), 1}};
    const at::Tensor queries = random.like(any.new_empty({fresh + 2, heads.queries, heads.size}));
    return is_close(attend_at_once(queries, heads, {texts, cached_bounds(texts)}),
                    attend_text_by_text(Kernels::reference(), queries, heads, texts),
                    kAttentionTolerance);
  });
}

bool may_attend_at_once(Kernels kernels, const at::Tensor& any, Heads heads) {
  return gpu_fuses_attention(kernels, any, heads, INT64_MAX) &&
         is_verified(kernels, kFlashAttention, {heads.queries, heads.keys, heads.size},
                     [&] { return at_once_matches(any, heads); });
}

}  // namespace

at::Tensor cached_bounds(const std::vector<CachedText>& texts) {
  const size_t width = texts.size() + 1;
  std::vector<int64_t> bounds(2 * width);
  for (size_t i = 0; i < texts.size(); ++i) {
    bounds[i + 1] = bounds[i] + texts[i].fresh;
    bounds[width + i + 1] = bounds[width + i] + texts[i].cache.size(0);
  }
  return at::tensor(bounds, at::kInt).to(texts.front().cache.device()).view({2, -1});
}

at::Tensor cached_attention(Kernels kernels, const at::Tensor& packed, Heads heads,
                            const CachedTexts& cached) {
  const int64_t query_width = heads.queries * heads.size;
  extend_caches(packed[0].slice(1, query_width), cached.texts);
  const at::Tensor queries = packed[0].narrow(1, 0, query_width).unflatten(1, {-1, heads.size});
  const at::Tensor output = may_attend_at_once(kernels, packed, heads)
                                ? attend_at_once(queries, heads, cached)
                                : attend_text_by_text(kernels, queries, heads, cached.texts);
  return output.reshape({1, -1, query_width});
}

}  // namespace braid
