#include "parallel/tensor/stream.h"

#include <ATen/ops/empty.h>

namespace braid {

std::vector<int64_t> Stream::held_shape(at::IntArrayRef whole) const {
  if (!is_split_) return whole.vec();
  return {divide(product(whole) / whole.back(), group_.size()), whole.back()};
}

at::Tensor Stream::held_tokens(const at::Tensor& by_token) const {
  return is_split_ ? by_token.reshape({group_.size(), -1})[group_.rank()].clone() : by_token;
}

Arriving Stream::gather(const at::Tensor& held) const {
  if (!is_split_) return Arriving(held);
  const at::Tensor whole = scratch_.get_tensor({held.size(0) * group_.size(), held.size(1)},
                                               held.scalar_type(), "gathered stream");
  if (held.element_size() > 1) return Arriving(whole, group_.all_gather(whole, held), overlap_);
  // Not every transport knows FP8.
  return Arriving(whole, group_.all_gather(whole.view(at::kByte), held.view(at::kByte)), overlap_);
}

Arriving Stream::sum(const at::Tensor& term) const {
  if (!is_split_) return Arriving(term, group_.all_reduce(term), overlap_);
  const at::Tensor held = at::empty(held_shape(term.sizes()), term.options());
  return Arriving(held, group_.reduce_scatter(held, term), overlap_);
}

}  // namespace braid
