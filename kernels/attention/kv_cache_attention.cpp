#include "kernels/attention/kv_cache_attention.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_foreach_copy.h>

#include <algorithm>
#include <array>
#include <map>

#include "kernels/attention/cpu_decode_attention.h"
#include "kernels/attention/gpu_attention.h"
#include "utils/integers.h"
#include "utils/upload.h"

namespace braid {
namespace {

constexpr Candidate kFlashDecoding{"flash attention over KV caches", kFlashAttention.fallback};

// From here on, `queries` are [tokens, heads, size], and results are those of one sample.
AttentionOutput empty_result(const at::Tensor& queries) {
  return {queries.new_empty({1, queries.size(0), queries.size(1) * queries.size(2)}),
          queries.new_empty({1, queries.size(0), queries.size(1)}, at::kFloat).transpose(1, 2)};
}

AttentionOutput attend_one_by_one(Kernels kernels, const at::Tensor& queries, const AttentionOp& op,
                                  const std::vector<CachedSequence>& sequences) {
  const bool has_own_form = kernels.has_cpu_tiles() && queries.scalar_type() == at::kFloat;
  AttentionOutput all = empty_result(queries);
  std::vector<cpu::DecodeQuery> decodes;
  int64_t first = 0;
  for (const auto& [cache, query_len] : sequences) {
    const int64_t hidden = op.first_key(cache.size(0) - query_len);
    if (query_len == 1 && has_own_form) {
      decodes.push_back({queries.const_data_ptr<float>() + first * queries.stride(0),
                         cache.const_data_ptr<float>() + hidden * cache.stride(0),
                         cache.size(0) - hidden,
                         all.output.data_ptr<float>() + first * all.output.size(2),
                         all.log_sum_exp.data_ptr<float>() + first * op.heads.queries});
    } else {
      const SplitQkv own{queries.narrow(0, first, query_len).flatten(1).unsqueeze(0),
                         cache.slice(0, hidden).unsqueeze(0)};
      const AttentionOutput part =
          attention_forward(cache.is_cuda() ? Kernels::reference() : kernels, own, op, {});
      all.output.narrow(1, first, query_len).copy_(part.output);
      all.log_sum_exp.narrow(2, first, query_len).copy_(part.log_sum_exp);
    }
    first += query_len;
  }
  cpu::decode_attention(decodes, op);
  return all;
}

// FlashAttention's causal mask is aligned to the last key (bottom right), as is needed here.
AttentionOutput flash_attend_group(const at::Tensor& queries, const AttentionOp& op,
                                   const at::Tensor& lowest, const CacheGroup& group) {
  const at::Tensor both = lowest.as_strided({group.span, lowest.size(1)}, {lowest.size(1), 1})
                              .view({-1, 2, op.heads.keys, op.heads.size});
  const auto result = at::_flash_attention_forward(
      queries, both.select(1, 0), both.select(1, 1), group.cu_seqlens_q, group.key_starts,
      group.max_query_len, group.max_key_len, /*dropout_p=*/0, /*is_causal=*/true,
      /*return_debug_mask=*/false, op.scale, keys_before_query(op),
      /*window_size_right=*/std::nullopt, /*seqused_k=*/group.key_lengths);
  return {std::get<0>(result).reshape({1, queries.size(0), -1}), std::get<1>(result).unsqueeze(0)};
}

AttentionOutput flash_attend_batch(const at::Tensor& queries, const AttentionOp& op,
                                   const CachedBatch& cached) {
  const auto attend_group = [&](const at::Tensor& own, const CacheGroup& group) {
    return flash_attend_group(own, op, cached.sequences[group.lowest].cache, group);
  };
  if (cached.groups.size() == 1) return attend_group(queries.contiguous(), cached.groups.front());
  AttentionOutput all = empty_result(queries);
  for (const CacheGroup& group : cached.groups) {
    const AttentionOutput part = attend_group(queries.index_select(0, group.query_rows), group);
    all.output.index_copy_(1, group.query_rows, part.output);
    all.log_sum_exp.index_copy_(2, group.query_rows, part.log_sum_exp);
  }
  return all;
}

// FlashAttention has one kernel for pure decode batches and another for the rest. The window here
// is short enough to hide something.
bool flash_batch_matches(const at::Tensor& any, AttentionOp op) {
  const GqaHeads heads = op.heads;
  op.window = std::min<int64_t>(op.window, 50);
  RandomOperands random(any.device());
  const at::Tensor buffer = random.like(any.new_empty({400, 2 * heads.keys * heads.size}));
  return std::ranges::all_of(std::array{1, 65}, [&](int64_t query_len) {
    const std::vector<CachedSequence> sequences{{buffer.narrow(0, 90, 300), 1},
                                                {buffer.narrow(0, 3, 70), query_len},
                                                {buffer.narrow(0, 80, 1), 1}};
    const at::Tensor queries =
        random.like(any.new_empty({query_len + 2, heads.queries, heads.size}));
    const AttentionOutput actual =
        flash_attend_batch(queries, op, {sequences, group_caches(sequences)});
    const AttentionOutput expected =
        attend_one_by_one(Kernels::reference(), queries, op, sequences);
    return is_close(actual.output, expected.output, kAttentionTolerance) &&
           is_close(actual.log_sum_exp, expected.log_sum_exp, kAttentionTolerance);
  });
}

bool may_use_flash_batch(Kernels kernels, const at::Tensor& any, const AttentionOp& op) {
  const GqaHeads heads = op.heads;
  return gpu_fuses_attention(kernels, any, op, INT64_MAX) &&
         is_verified(kernels, kFlashDecoding, {heads.queries, heads.keys, heads.size, op.window},
                     [&] { return flash_batch_matches(any, op); });
}

// `members` index the sequences, and `first_rows` are where each one's queries begin.
CacheGroup group_of(const std::vector<CachedSequence>& sequences,
                    const std::vector<size_t>& members, const std::vector<int64_t>& first_rows) {
  const auto offset_of = [&](size_t i) { return sequences[i].cache.storage_offset(); };
  CacheGroup group{.lowest = std::ranges::min(members, {}, offset_of)};
  const at::Tensor& lowest = sequences[group.lowest].cache;
  const auto count = std::ssize(members);
  std::vector<int32_t> table(3 * (count + 1));
  std::vector<int64_t> rows;
  for (int64_t n = 0; n < count; ++n) {
    const auto& [cache, query_len] = sequences[members[n]];
    const int64_t start = divide(cache.storage_offset() - lowest.storage_offset(), cache.size(1));
    for (int64_t i = 0; i < query_len; ++i) rows.push_back(first_rows[members[n]] + i);
    table[n + 1] = static_cast<int32_t>(rows.size());
    table[count + 1 + n] = static_cast<int32_t>(start);
    table[2 * (count + 1) + n] = static_cast<int32_t>(cache.size(0));
    group.span = std::max(group.span, start + cache.size(0));
    group.max_query_len = std::max(group.max_query_len, query_len);
    group.max_key_len = std::max(group.max_key_len, cache.size(0));
  }
  table[2 * count + 1] = static_cast<int32_t>(group.span);
  const at::Tensor on_device = upload(table, lowest.device()).view({3, -1});
  group.cu_seqlens_q = on_device[0];
  group.key_starts = on_device[1];
  group.key_lengths = on_device[2].narrow(0, 0, count);
  if (members.size() < sequences.size()) group.query_rows = upload(rows, lowest.device());
  return group;
}

}  // namespace

void extend_caches(const at::Tensor& new_kv, const std::vector<CachedSequence>& sequences) {
  std::vector<at::Tensor> ends;
  std::vector<int64_t> counts;
  for (const CachedSequence& sequence : sequences) {
    ends.push_back(sequence.cache.slice(0, -sequence.query_len));
    counts.push_back(sequence.query_len);
  }
  at::_foreach_copy_(ends, new_kv.contiguous().split_with_sizes(counts));
}

std::vector<CacheGroup> group_caches(const std::vector<CachedSequence>& sequences) {
  if (!sequences.front().cache.is_cuda()) return {};
  std::map<const void*, std::vector<size_t>> by_buffer;
  std::vector<int64_t> first_rows{0};
  for (size_t i = 0; i < sequences.size(); ++i) {
    by_buffer[sequences[i].cache.storage().data()].push_back(i);
    first_rows.push_back(first_rows.back() + sequences[i].query_len);
  }
  std::vector<CacheGroup> groups;
  groups.reserve(by_buffer.size());
  for (const auto& [buffer, members] : by_buffer)
    groups.push_back(group_of(sequences, members, first_rows));
  return groups;
}

AttentionOutput kv_cache_attention(Kernels kernels, const at::Tensor& packed, const AttentionOp& op,
                                   const CachedBatch& cached) {
  const int64_t query_width = op.heads.queries * op.heads.size;
  extend_caches(packed[0].slice(1, query_width), cached.sequences);
  const at::Tensor queries = packed[0].narrow(1, 0, query_width).unflatten(1, {-1, op.heads.size});
  return may_use_flash_batch(kernels, packed, op)
             ? flash_attend_batch(queries, op, cached)
             : attend_one_by_one(kernels, queries, op, cached.sequences);
}

}  // namespace braid
