#pragma once

#include "parallel/batch.h"
#include "parallel/tensor/sequence_parallel_region.h"

// The two ends of a language model, on tables placed by vocabulary_placement. All tensor ranks must
// call.
namespace braid {

class VocabParallelEmbedding {
 public:
  VocabParallelEmbedding(const Placement& placement, const LayerContext& context)
      : table_(context.parameters.declare(placement)),
        region_(context),
        kernels_(context.kernels) {}

  at::Tensor forward(const at::Tensor& tokens) const;

  // `gradient` is that of all the tokens.
  void backward(const at::Tensor& gradient, const at::Tensor& tokens) const;

 private:
  const Parameter& table_;
  SequenceParallelRegion region_;
  Kernels kernels_;
};

// The output projection and the cross-entropy, as one. Logits exist for a chunk of rows at a time,
// are never gathered, and are overwritten by their gradient; so the backward products run at once.
class VocabParallelCrossEntropy {
 public:
  struct Result {
    at::Tensor loss;            // float scalar: the rows' sum over batch.token_count
    at::Tensor input_gradient;  // undefined with gradients off
  };

  VocabParallelCrossEntropy(const Placement& placement, const LayerContext& context);

  // With gradients on, this also adds to the table's gradient.
  Result run(const at::Tensor& input, const Batch& batch) const;

 private:
  // Each row's. With gradients on, `logits` are overwritten by their gradient.
  at::Tensor losses_of(const at::Tensor& logits, const at::Tensor& labels,
                       const at::Tensor& token_count) const;

  // Float [2, rows]: the log-sum-exp over the whole vocabulary, and the label's logit.
  at::Tensor combine_shards(const at::Tensor& statistics) const;

  const Parameter& table_;
  LayerContext context_;
  int64_t chunk_rows_;
};

}  // namespace braid
