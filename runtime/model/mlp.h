#pragma once

#include "kernels/dropout.h"
#include "parallel/expert/moe_layer.h"
#include "parallel/tensor/lora_linear.h"
#include "runtime/model/specs.h"

namespace braid {

// A block's feed-forward network (FFN): a dense MLP, or an MoE layer.
class Mlp {
 public:
  struct Saved {
    LinearSaved up;
    at::Tensor pre_act;
    LinearSaved down;  // its input is the activation's output, which backward recomputes if freed
    std::shared_ptr<const MoELayer::Routed> routed;  // null if dense
    SharedExpert::Saved shared;
  };

  static std::unique_ptr<Mlp> of(const Architecture& model, const BlockSpec& spec,
                                 const LayerContext& context);
  virtual ~Mlp() = default;

  // See parallel/tensor/linear.h.
  virtual Epilogue input_epilogue() const { return {}; }
  virtual Epilogue gradient_epilogue() const { return {}; }
  virtual bool needs_input() const { return true; }

  // The up projection and the activation: all of forward that backward needs.
  virtual Saved forward_up(const at::Tensor& input, const Batch& batch) const = 0;

  // residual + dropout(the down projection), or without a residual just that projection. It leaves
  // of saved.down only what backward needs.
  virtual at::Tensor forward_down(Saved& saved, const Batch& batch, const at::Tensor& residual,
                                  const Dropout& dropout) const = 0;

  // May overwrite saved.pre_act.
  virtual at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                              Saved saved) const = 0;
};

}  // namespace braid
