#include "kernels/mla/latent_cache_attention.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/cat.h>

#include "kernels/gemm/linear.h"

namespace braid {
namespace {

at::Tensor attend_expanded(Kernels kernels, const at::Tensor& queries, const at::Tensor& cache,
                           const at::Tensor& weight, const AttentionOp& op) {
  const GqaHeads heads = op.heads;
  const int64_t rank = weight.size(1);
  const at::Tensor kv =
      cache.new_empty({cache.size(0), heads.keys * (heads.size + heads.value_size)});
  pack_latent_kv(kv, linear_forward(kernels, cache.narrow(1, 0, rank).contiguous(), weight),
                 cache.slice(1, rank), heads);
  return attention_forward(kernels, {queries.unsqueeze(0), kv.unsqueeze(0)}, op, {}).output[0];
}

// One query for each cache. It is multi-query attention, whose values are the latents.
at::Tensor attend_absorbed(Kernels kernels, const at::Tensor& queries,
                           const std::vector<at::Tensor>& caches, const at::Tensor& weight,
                           const AttentionOp& op) {
  const GqaHeads heads = op.heads;
  const at::Tensor by_head = weight.unflatten(0, {heads.queries, -1});
  const int64_t nope = by_head.size(1) - heads.value_size;
  const at::Tensor headed = queries.unflatten(1, {heads.queries, -1});
  const at::Tensor absorbed =
      headed.narrow(2, 0, nope).transpose(0, 1).bmm(by_head.narrow(1, 0, nope));
  const at::Tensor probes = at::cat({absorbed.transpose(0, 1), headed.slice(2, nope)}, 2);
  const at::Tensor latents = queries.new_empty({queries.size(0), heads.queries, weight.size(1)});
  for (int64_t i = 0; i < queries.size(0); ++i) {
    const at::Tensor scores = queries.new_empty({heads.queries, caches[i].size(0)}, at::kFloat);
    gemm(kernels, {probes[i], caches[i].t(), scores});
    const at::Tensor shares = scores.mul_(op.score_scale()).softmax(1).to(queries.scalar_type());
    gemm(kernels, {shares, caches[i].narrow(1, 0, weight.size(1)), latents[i]});
  }
  return latents.transpose(0, 1).bmm(by_head.slice(1, nope).mT()).transpose(0, 1).flatten(1);
}

}  // namespace

void pack_latent_kv(const at::Tensor& packed, const at::Tensor& expanded,
                    const at::Tensor& rope_keys, GqaHeads heads) {
  const auto by_head = [&](const at::Tensor& rows) { return rows.unflatten(1, {heads.keys, -1}); };
  const int64_t nope = heads.size - rope_keys.size(1);
  const at::Tensor keys = by_head(packed.slice(1, 0, heads.keys * heads.size));
  keys.slice(2, 0, nope).copy_(by_head(expanded).slice(2, 0, nope));
  keys.slice(2, nope).copy_(rope_keys.unsqueeze(1));
  by_head(packed.slice(1, heads.keys * heads.size)).copy_(by_head(expanded).slice(2, nope));
}

at::Tensor latent_cache_attention(Kernels kernels, const at::Tensor& queries,
                                  const at::Tensor& new_rows, const at::Tensor& weight,
                                  const AttentionOp& op,
                                  const std::vector<CachedSequence>& sequences) {
  extend_caches(new_rows, sequences);
  at::Tensor output = queries.new_empty({queries.size(0), op.heads.queries * op.heads.value_size});
  std::vector<at::Tensor> decode_queries;
  std::vector<at::Tensor> decode_caches;
  std::vector<at::Tensor> decode_outputs;
  int64_t first = 0;
  for (const auto& [cache, query_len] : sequences) {
    const at::Tensor own = queries.narrow(0, first, query_len);
    const at::Tensor place = output.narrow(0, first, query_len);
    first += query_len;
    if (query_len > 1) {
      place.copy_(attend_expanded(kernels, own, cache, weight, op));
      continue;
    }
    decode_queries.push_back(own);
    decode_caches.push_back(cache);
    decode_outputs.push_back(place);
  }
  if (decode_queries.empty()) return output;
  const at::Tensor all =
      attend_absorbed(kernels, at::cat(decode_queries), decode_caches, weight, op);
  at::_foreach_copy_(decode_outputs, all.contiguous().split(1));
  return output;
}

}  // namespace braid
