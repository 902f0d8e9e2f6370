#include "parallel/tensor/sequence_parallel_region.h"

#include <ATen/ops/empty.h>

namespace braid {

std::vector<int64_t> SequenceParallelRegion::local_shape(at::IntArrayRef whole) const {
  if (!is_split_) return whole.vec();
  return {divide(product(whole) / whole.back(), group_.size()), whole.back()};
}

at::Tensor SequenceParallelRegion::local_tokens(const at::Tensor& by_token) const {
  return is_split_ ? by_token.reshape({group_.size(), -1})[group_.rank()].clone() : by_token;
}

Arriving SequenceParallelRegion::gather(const at::Tensor& local) const {
  if (!is_split_) return Arriving(local);
  const at::Tensor whole = scratch_.get_tensor({local.size(0) * group_.size(), local.size(1)},
                                               local.scalar_type(), "gathered stream");
  if (local.element_size() > 1) return Arriving(whole, group_.all_gather(whole, local), overlap_);
  // Not every transport knows FP8.
  return Arriving(whole, group_.all_gather(whole.view(at::kByte), local.view(at::kByte)), overlap_);
}

Arriving SequenceParallelRegion::reduce(const at::Tensor& partial) const {
  if (!is_split_) return Arriving(partial, group_.all_reduce(partial), overlap_);
  const at::Tensor local = at::empty(local_shape(partial.sizes()), partial.options());
  return Arriving(local, group_.reduce_scatter(local, partial), overlap_);
}

}  // namespace braid
