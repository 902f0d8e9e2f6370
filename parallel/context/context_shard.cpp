#include "parallel/context/context_shard.h"

#include <ATen/ops/cat.h>

#include "parallel/context/zigzag.h"
#include "utils/upload.h"

namespace braid {

Batch context_shard(const Batch& whole, Share context) {
  if (context.count == 1) return whole;
  const Zigzag zigzag{whole.tokens.size(1), context};
  Batch held = whole;
  std::vector fields{&held.tokens, &held.labels, &held.positions, &held.sample_positions};
  if (held.pairs) fields.push_back(&held.pairs->sequence_ids);
  for (at::Tensor* field : fields) {
    *field = at::cat({field->narrow(1, zigzag.front().begin, zigzag.chunk_length()),
                      field->narrow(1, zigzag.back().begin, zigzag.chunk_length())},
                     1);
  }
  if (!whole.cu_seqlens.defined()) return held;
  if (!held.host_cu_seqlens.defined()) held.host_cu_seqlens = whole.cu_seqlens.cpu();
  held.cu_seqlens =
      upload(zigzag.local_cu_seqlens(global_cu_seqlens(held)), whole.cu_seqlens.device());
  return held;
}

std::span<const int32_t> global_cu_seqlens(const Batch& batch) {
  const at::Tensor& bounds = batch.host_cu_seqlens;
  if (!bounds.defined()) return {};
  return {bounds.const_data_ptr<int32_t>(), static_cast<size_t>(bounds.numel())};
}

}  // namespace braid
