#include "kernels/attention/kv_cache_attention.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <array>

#include "kernels/attention/cpu_decode_attention.h"
#include "kernels/attention/gpu_attention.h"

namespace braid {
namespace {

// `new_kv` is [tokens, 2 * keys * size].
void extend_caches(const at::Tensor& new_kv, const std::vector<CachedSequence>& sequences) {
  std::vector<at::Tensor> ends;
  std::vector<int64_t> counts;
  for (const CachedSequence& sequence : sequences) {
    ends.push_back(sequence.cache.slice(0, -sequence.query_len));
    counts.push_back(sequence.query_len);
  }
  at::_foreach_copy_(ends, new_kv.contiguous().split_with_sizes(counts));
}

// In these three, `queries` and the result are [tokens, heads, size].
at::Tensor attend_one_sequence(const at::Tensor& queries, GqaHeads heads, const at::Tensor& cache) {
  const int64_t query_len = queries.size(0);
  const int64_t length = cache.size(0);
  const at::Tensor both = cache.view({length, 2, 1, heads.keys, heads.size}).movedim(0, 3);
  if (cache.is_cuda()) {  // LibTorch's SDPA would pick an unverified back end
    const at::Tensor rows =
        at::arange(length - query_len, length, cache.options().dtype(at::kLong));
    return reference_attention({queries.transpose(0, 1).unsqueeze(0), both[0], both[1]}, heads,
                               {.rows = rows})
        .output.reshape(queries.sizes());
  }
  const at::Tensor visible =
      at::ones({query_len, length}, cache.options().dtype(at::kBool)).tril_(length - query_len);
  return at::scaled_dot_product_attention(queries.transpose(0, 1).unsqueeze(0), both[0], both[1],
                                          visible, /*dropout_p=*/0, /*is_causal=*/false,
                                          /*scale=*/std::nullopt, /*enable_gqa=*/true)[0]
      .transpose(0, 1);
}

at::Tensor attend_one_by_one(Kernels kernels, const at::Tensor& queries, GqaHeads heads,
                             const std::vector<CachedSequence>& sequences) {
  const bool has_own_form = kernels.has_cpu_tiles() && queries.scalar_type() == at::kFloat;
  at::Tensor output = queries.new_empty(queries.sizes());
  std::vector<cpu::DecodeQuery> decodes;
  int64_t first = 0;
  for (const auto& [cache, query_len] : sequences) {
    if (query_len == 1 && has_own_form) {
      decodes.push_back({queries.const_data_ptr<float>() + first * queries.stride(0),
                         cache.const_data_ptr<float>(), cache.size(0),
                         output.data_ptr<float>() + first * output.stride(0)});
    } else {
      output.narrow(0, first, query_len)
          .copy_(attend_one_sequence(queries.narrow(0, first, query_len), heads, cache));
    }
    first += query_len;
  }
  cpu::decode_attention(decodes, heads);
  return output;
}

// Concatenating the caches copies them, which costs less than a launch for each. FlashAttention's
// causal mask is aligned to the last key (bottom right), as is needed here.
at::Tensor flash_attend_batch(const at::Tensor& queries, GqaHeads heads,
                              const CachedBatch& cached) {
  std::vector<at::Tensor> caches;
  int64_t max_query_len = 0;
  int64_t max_seqlen = 0;
  for (const CachedSequence& sequence : cached.sequences) {
    caches.push_back(sequence.cache);
    max_query_len = std::max(max_query_len, sequence.query_len);
    max_seqlen = std::max(max_seqlen, sequence.cache.size(0));
  }
  const at::Tensor both = at::cat(caches).view({-1, 2, heads.keys, heads.size});
  return std::get<0>(at::_flash_attention_forward(
      queries.contiguous(), both.select(1, 0), both.select(1, 1), cached.cu_seqlens[0],
      cached.cu_seqlens[1], max_query_len, max_seqlen, /*dropout_p=*/0, /*is_causal=*/true,
      /*return_debug_mask=*/false));
}

// FlashAttention has one kernel for pure decode batches and another for the rest.
bool flash_batch_matches(const at::Tensor& any, GqaHeads heads) {
  RandomOperands random(any.device());
  const auto cache = [&](int64_t length) {
    return random.like(any.new_empty({length, 2 * heads.keys * heads.size}));
  };
  return std::ranges::all_of(std::array{1, 65}, [&](int64_t query_len) {
    const std::vector<CachedSequence> sequences{
        {cache(300), 1}, {cache(70), query_len}, {cache(1), 1}};
    const at::Tensor queries =
        random.like(any.new_empty({query_len + 2, heads.queries, heads.size}));
    return is_close(flash_attend_batch(queries, heads, {sequences, cached_cu_seqlens(sequences)}),
                    attend_one_by_one(Kernels::reference(), queries, heads, sequences),
                    kAttentionTolerance);
  });
}

bool may_use_flash_batch(Kernels kernels, const at::Tensor& any, GqaHeads heads) {
  return gpu_fuses_attention(kernels, any, heads, INT64_MAX) &&
         is_verified(kernels, kFlashAttention, {heads.queries, heads.keys, heads.size},
                     [&] { return flash_batch_matches(any, heads); });
}

}  // namespace

at::Tensor cached_cu_seqlens(const std::vector<CachedSequence>& sequences) {
  const size_t width = sequences.size() + 1;
  std::vector<int64_t> cu_seqlens(2 * width);
  for (size_t i = 0; i < sequences.size(); ++i) {
    cu_seqlens[i + 1] = cu_seqlens[i] + sequences[i].query_len;
    cu_seqlens[width + i + 1] = cu_seqlens[width + i] + sequences[i].cache.size(0);
  }
  return at::tensor(cu_seqlens, at::kInt).to(sequences.front().cache.device()).view({2, -1});
}

at::Tensor kv_cache_attention(Kernels kernels, const at::Tensor& packed, GqaHeads heads,
                              const CachedBatch& cached) {
  const int64_t query_width = heads.queries * heads.size;
  extend_caches(packed[0].slice(1, query_width), cached.sequences);
  const at::Tensor queries = packed[0].narrow(1, 0, query_width).unflatten(1, {-1, heads.size});
  const at::Tensor output = may_use_flash_batch(kernels, packed, heads)
                                ? flash_attend_batch(queries, heads, cached)
                                : attend_one_by_one(kernels, queries, heads, cached.sequences);
  return output.reshape({1, -1, query_width});
}

}  // namespace braid
