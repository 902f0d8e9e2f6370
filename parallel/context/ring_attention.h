#pragma once

#include "kernels/attention/attention.h"
#include "parallel/batch.h"
#include "parallel/context/zigzag.h"
#include "parallel/layer_context.h"

namespace braid {

// kernels/attention/attention.h over the context ranks, all of which must call. Each rank's keys
// and values go round a ring, and its queries attend to one rank's while the next one's arrive. The
// parts are joined by their log-sum-exps. No rank ever holds more than two others' keys, and heads
// are not shared out, so there may be any number of ranks. On one rank it is plain attention.
class RingAttention {
 public:
  RingAttention(GqaHeads heads, const LayerContext& context)
      : ring_(context.mesh.context()),
        heads_(heads),
        kernels_(context.kernels),
        overlap_(context.overlap) {}

  // `batch` is a context_shard().
  AttentionOutput forward(const at::Tensor& packed, const Batch& batch) const;

  // Starts the first transfer that backward needs. Call it early enough to hide that.
  Arriving send_keys(const at::Tensor& packed) const;

  QkvGradients backward(const at::Tensor& gradient, const at::Tensor& packed,
                        const AttentionOutput& attended, const Batch& batch, Arriving keys) const;

 private:
  // Some of this rank's queries, with the visiting keys that they see.
  struct KvBlock {
    Interval samples;
    Zigzag::Visibility visible;

    // Views of [samples, tokens, ...] tensors.
    at::Tensor of_queries(const at::Tensor& tensor) const;
    at::Tensor of_keys(const at::Tensor& tensor) const;
  };

  // With the keys that have come `hops` ranks round the ring.
  std::vector<KvBlock> blocks_after(int hops, const Batch& batch) const;
  NoncausalQkv operands_of(const KvBlock& block, const at::Tensor& packed,
                           const at::Tensor& remote_kv) const;
  Kernels kernels_for(const Batch& batch) const;

  // Sends it to the next rank, and returns the previous one's.
  Arriving ring_shift(const at::Tensor& tensor) const;

  // Calls `visit(hops, keys and values)` for each other rank's, while the next are on their way.
  void run_ring(Arriving keys, const std::function<void(int, const at::Tensor&)>& visit) const;

  const Communicator& ring_;
  GqaHeads heads_;
  Kernels kernels_;
  bool overlap_;
};

}  // namespace braid
