#pragma once

#include "kernels/cross_entropy.h"
#include "parallel/loss.h"
#include "parallel/tensor/sequence_parallel_region.h"
#include "parallel/tensor/trainable_tokens.h"

// Megatron's vocabulary-parallel embedding and cross-entropy, on tables from vocabulary_placement.
// All tensor ranks must call.
namespace braid {

class VocabParallelEmbedding {
 public:
  VocabParallelEmbedding(const TokenTableSpec& spec, const LayerContext& context)
      : table_(context.parameters.declare(spec.table)),
        rows_(TrainableTokens::of(spec, context)),
        region_(context),
        kernels_(context.kernels) {}

  at::Tensor forward(const at::Tensor& tokens) const;

  // `gradient` is gathered: it has all the tokens.
  void backward(const at::Tensor& gradient, const at::Tensor& tokens) const;

 private:
  const Parameter& table_;
  std::unique_ptr<TrainableTokens> rows_;
  SequenceParallelRegion region_;
  Kernels kernels_;
};

// The LM head's GEMM fused with the cross-entropy. Logits exist for a chunk of rows at a time, are
// never gathered, and are overwritten by their gradient, so dgrad and wgrad run during forward.
class VocabParallelCrossEntropy {
 public:
  struct Result {
    at::Tensor loss;            // float scalar: the micro-batch's share of the global batch's
    at::Tensor input_gradient;  // undefined with gradients off
  };

  // See cross_entropy.h for `soft_cap`.
  VocabParallelCrossEntropy(const TokenTableSpec& spec, const LayerContext& context,
                            double soft_cap = 0)
      : table_(context.parameters.declare(spec.table)),
        rows_(TrainableTokens::of(spec, context)),
        context_(context),
        soft_cap_(soft_cap) {}

  // The next-token loss, in one pass. With gradients on, this also adds to the table's gradient,
  // or to its trainable rows'.
  Result run(const at::Tensor& input, const Batch& batch) const;

  // The same for any other loss, in two passes over the unmasked tokens alone. The second computes
  // the logits again, but for the last chunk's.
  Result run(const at::Tensor& input, const Batch& batch, const Loss& loss) const;

 private:
  at::Tensor logits_of(const at::Tensor& input) const;

  // `gradient` is the logits'. The dgrad comes first, and is this tensor rank's partial sum.
  at::Tensor dgrad(const at::Tensor& gradient, const at::Tensor& input) const;
  void wgrad(const at::Tensor& gradient, const at::Tensor& input) const;
  void finish_gradients() const;

  ZLoss z_loss_for(const at::Tensor& logits) const;
  void add_z_loss(const ZLoss& z_loss, const Batch& batch) const;

  // Per-row losses. With gradients on, `logits` are overwritten by their gradient.
  at::Tensor losses_of(const at::Tensor& logits, const at::Tensor& labels,
                       const at::Tensor& token_count, const ZLoss& z_loss) const;

  // Float [2, rows]: the log-sum-exp over the whole vocabulary, and the label's logit.
  at::Tensor combine_shards(const at::Tensor& statistics) const;

  const Parameter& table_;
  std::unique_ptr<TrainableTokens> rows_;
  LayerContext context_;
  double soft_cap_;
};

}  // namespace braid
