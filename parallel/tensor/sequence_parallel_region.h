#pragma once

#include "parallel/layer_context.h"

namespace braid {

// How the residual stream lies over the tensor ranks. Either each holds all of it, as [samples,
// sequence, width]; or, with sequence parallelism, each holds an equal run of the micro-batch's
// tokens, as [tokens / ranks, width]. Cutting the samples' tokens end to end, and not each sample,
// lets the collectives work without a transpose. All tensor ranks must call gather() and sum().
class SequenceParallelRegion {
 public:
  explicit SequenceParallelRegion(const LayerContext& context)
      : group_(context.mesh.tensor()),
        scratch_(context.scratch),
        is_split_(context.sequence_parallel && group_.size() > 1),
        overlap_(context.overlap) {}

  bool is_split() const { return is_split_; }

  std::vector<int64_t> local_shape(at::IntArrayRef whole) const;

  // Of a [samples, sequence] tensor: the entries of the tokens that this rank holds.
  at::Tensor local_tokens(const at::Tensor& by_token) const;

  // All the tokens. If they were split, they are [tokens, width] in scratch memory, until the next
  // gather on this rank.
  Arriving gather(const at::Tensor& local) const;

  // What this rank holds of the sum of the ranks' terms, each of which has all the tokens. It may
  // take `partial`'s memory.
  Arriving reduce(const at::Tensor& partial) const;

 private:
  const Communicator& group_;
  GlobalMemoryBuffer& scratch_;
  bool is_split_;
  bool overlap_;
};

}  // namespace braid
