#pragma once

#include "parallel/pipeline/layer.h"
#include "runtime/model/attention.h"
#include "runtime/model/dropout_site.h"
#include "runtime/model/mlp.h"
#include "runtime/model/norm.h"

namespace braid {

// A pre-norm transformer block, of any family. It is one autograd node, so that kernels can be
// fused across operations: here, each residual addition with its neighbouring norm.
class Block final : public Layer {
 public:
  Block(const Architecture& model, const BlockSpec& spec, const at::Tensor& rotary,
        const LayerContext& context);

  at::Tensor forward(const at::Tensor& input, const Batch& batch) override;

  // Forward without dropout or gradients, for tokens that continue those in the caches.
  at::Tensor extend(const at::Tensor& input, const Batch& batch, const CachedBatch& cached) const;

  // Backward without dropout. It runs forward again, so it can be called any number of times.
  at::Tensor input_gradient(const at::Tensor& input, const Batch& batch,
                            const at::Tensor& gradient) const;

 private:
  struct Saved;

  // Forward but for the last product. The stream between the branches is left in saved.mlp_norm.
  void forward_to_mlp_up(const at::Tensor& input, const Batch& batch, Saved& saved) const;

  // Let go of what the recomputation setting does not keep, and bring it back for backward.
  void free_activations(Saved& saved) const;
  void recompute_activations(const Batch& batch, Saved& saved) const;

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, Saved& saved) const;

  // Turns `gradient` from that of the MLP's input into the stream's, and returns attention's.
  at::Tensor backward_between_branches(const at::Tensor& gradient, const at::Tensor& bypass,
                                       const Saved& saved) const;

  Norm attention_norm_;
  Attention attention_;
  DropoutSite attention_dropout_;
  Norm mlp_norm_;
  std::unique_ptr<Mlp> mlp_;
  DropoutSite mlp_dropout_;
  Kernels kernels_;
  Recompute recompute_;
};

}  // namespace braid
