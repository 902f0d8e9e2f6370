#include "parallel/tensor/shared_kv_heads.h"

#include <ATen/ops/cat.h>

namespace braid {

SharedKvHeads::SharedKvHeads(GqaHeads own, int64_t key_heads, const LayerContext& context)
    : group_(context.mesh.tensor()),
      scratch_(context.scratch),
      query_width_(own.queries * own.size),
      sharers_(divide(group_.size(), key_heads)),
      slice_(divide(own.size, sharers_)) {}

at::Tensor SharedKvHeads::forward(const at::Tensor& sliced) const {
  const at::Tensor all = all_slices(sliced);
  const at::Tensor own = all[group_.rank()];
  own.copy_(sliced.slice(-1, query_width_).view(own.sizes()));
  group_.all_gather(all, own).wait();
  const at::Tensor queries = sliced.slice(-1, 0, query_width_);
  return at::cat({queries, own_head(all).reshape(with_width(queries.sizes(), -1))}, -1);
}

at::Tensor SharedKvHeads::backward(const at::Tensor& gradient) const {
  const at::Tensor all = all_slices(gradient).zero_();
  const at::Tensor head = own_head(all);
  head.copy_(gradient.slice(-1, query_width_).view(head.sizes()));
  const at::Tensor own = all[group_.rank()];
  group_.reduce_scatter(own, all).wait();
  const at::Tensor queries = gradient.slice(-1, 0, query_width_);
  return at::cat({queries, own.view(with_width(queries.sizes(), -1))}, -1);
}

at::Tensor SharedKvHeads::all_slices(const at::Tensor& like) const {
  return scratch_.get_tensor({group_.size(), like.numel() / like.size(-1), 2, slice_},
                             like.scalar_type(), "slices of keys and values");
}

at::Tensor SharedKvHeads::own_head(const at::Tensor& all) const {
  return all.narrow(0, group_.rank() / sharers_ * sharers_, sharers_).permute({1, 2, 0, 3});
}

}  // namespace braid
