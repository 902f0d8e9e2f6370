#pragma once

#include "parallel/pipeline/layer.h"
#include "parallel/tensor/dropout_site.h"
#include "runtime/model/attention.h"
#include "runtime/model/mlp.h"
#include "runtime/model/norm.h"

namespace braid {

// A transformer block of any family, with norms before its two branches, after them, or both. It is
// one autograd node, so that kernels can fuse across operations, such as each residual addition
// with its norm.
class Block final : public Layer {
 public:
  Block(const Architecture& model, const BlockSpec& spec, const RotaryTables& rotary,
        const LayerContext& context);

  at::Tensor forward(const at::Tensor& input, const Batch& batch) override;

  // Inference forward, which extends the caches.
  at::Tensor extend(const at::Tensor& input, const Batch& batch, const BlockCache& cache) const;

  // Backward without dropout. It runs forward again, so it can be called any number of times.
  at::Tensor input_gradient(const at::Tensor& input, const Batch& batch,
                            const at::Tensor& gradient) const;

 private:
  struct Saved;

  // Forward up to the MLP's last GEMM. Leaves the residual after attention in saved.mlp_norm.
  void forward_to_mlp_up(const at::Tensor& input, const Batch& batch, Saved& saved) const;

  // The rest of forward.
  at::Tensor forward_mlp_down(const Batch& batch, Saved& saved) const;

  // As much of forward as backward needs.
  void forward_for_backward(const at::Tensor& input, const Batch& batch, Saved& saved) const;

  // Activation checkpointing. Unlike Megatron's, selective recomputes norms and activations only.
  void free_activations(Saved& saved) const;
  void recompute_activations(const Batch& batch, Saved& saved) const;

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, Saved& saved) const;

  // Backward through a branch's dropout and its post-norm. The residual's `gradient` stays as it
  // is.
  at::Tensor branch_gradient(const at::Tensor& gradient, const Dropout& dropout,
                             const Norm& post_norm, const Norm::Saved& saved,
                             const Epilogue& epilogue) const;

  // Overwrites the MLP's dgrad with the residual's gradient, and returns the attention output's.
  at::Tensor backward_between_branches(const at::Tensor& gradient, const at::Tensor& bypass,
                                       const Saved& saved) const;

  Norm attention_norm_;
  std::unique_ptr<Attention> attention_;
  Norm attention_post_norm_;
  DropoutSite attention_dropout_;
  Norm mlp_norm_;
  std::unique_ptr<Mlp> mlp_;
  Norm mlp_post_norm_;
  DropoutSite mlp_dropout_;
  Kernels kernels_;
  Recompute recompute_;
};

}  // namespace braid
