#pragma once

#include "kernels/attention/attention.h"
#include "parallel/layer_context.h"

namespace braid {

// GQA with fewer KV heads than tensor ranks. The ranks that share a KV head each project a slice of
// its channels, and all-gather the slices, so no weight is replicated. All tensor ranks must call.
class SharedKvHeads {
 public:
  // `own` are this rank's heads, and `key_heads` the whole model's.
  SharedKvHeads(GqaHeads own, int64_t key_heads, const LayerContext& context);

  // From [..., queries + slices of a key and a value] to [..., queries + that key and value].
  at::Tensor forward(const at::Tensor& sliced) const;
  at::Tensor backward(const at::Tensor& gradient) const;

 private:
  // Scratch [ranks, tokens, 2, slice] for every rank's slices.
  at::Tensor all_slices(const at::Tensor& like) const;

  // This rank's head within all_slices(), as [tokens, 2, sharers, slice].
  at::Tensor own_head(const at::Tensor& all) const;

  const Communicator& group_;
  GlobalMemoryBuffer& scratch_;
  int64_t query_width_;
  int64_t sharers_;
  int64_t slice_;
};

}  // namespace braid
