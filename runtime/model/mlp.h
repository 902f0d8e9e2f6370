#pragma once

#include "kernels/dropout.h"
#include "parallel/expert/moe_layer.h"
#include "runtime/model/specs.h"

namespace braid {

// A block's second branch: a dense one, or a mixture of experts.
class Mlp {
 public:
  struct Saved {
    at::Tensor input;
    ActivationPair inner;  // backward computes `after` again if it has been let go
    std::shared_ptr<const MoELayer::Routed> routed;  // null in a dense one
  };

  static std::unique_ptr<Mlp> of(const Architecture& model, const BlockSpec& spec,
                                 const LayerContext& context);
  virtual ~Mlp() = default;

  // As for a linear layer.
  virtual Epilogue input_epilogue() const { return {}; }
  virtual Epilogue gradient_epilogue() const { return {}; }

  // The first half of forward, which is all that backward needs.
  virtual Saved forward_up(const at::Tensor& input, const Batch& batch) const = 0;

  // The second half: residual + dropout(the branch).
  virtual at::Tensor forward_down(const Saved& saved, const at::Tensor& residual,
                                  const Dropout& dropout) const = 0;

  // May overwrite saved.inner.before.
  virtual at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                              Saved saved) const = 0;
};

}  // namespace braid
