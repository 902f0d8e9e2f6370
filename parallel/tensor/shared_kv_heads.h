#pragma once

#include "kernels/attention/attention.h"
#include "parallel/layer_context.h"

namespace braid {

// For fewer key/value heads than tensor ranks. Several ranks' queries then share one head, and each
// of them projects only a slice of its channels. They exchange the slices, and not copies of the
// weights, so every weight still has one holder. All tensor ranks must call.
class SharedKvHeads {
 public:
  // `own` are the heads that this rank attends with, among the model's `key_heads`.
  SharedKvHeads(GqaHeads own, int64_t key_heads, const LayerContext& context);

  // From [..., queries + slices of a key and a value] to [..., queries + that key and value].
  at::Tensor forward(const at::Tensor& sliced) const;
  at::Tensor backward(const at::Tensor& gradient) const;

 private:
  // Scratch [ranks, tokens, 2, slice] for every rank's slices.
  at::Tensor all_slices(const at::Tensor& like) const;

  // Of that, this rank's head, as [tokens, 2, sharers, slice].
  at::Tensor own_head(const at::Tensor& all) const;

  const Communicator& group_;
  GlobalMemoryBuffer& scratch_;
  int64_t query_width_;
  int64_t sharers_;
  int64_t slice_;
};

}  // namespace braid
