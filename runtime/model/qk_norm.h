#pragma once

#include "kernels/attention/qk_norm.h"
#include "parallel/tensor/linear.h"
#include "runtime/model/specs.h"

namespace braid {

// QK norm's two weights. Its passes also apply RoPE; see kernels/attention/qk_norm.h.
class QkNorm {
 public:
  QkNorm(const QkNormSpec& specs, GqaHeads heads, double eps, const LayerContext& context)
      : queries_(specs.queries, context),
        keys_(specs.keys, context),
        heads_(heads),
        eps_(eps),
        kernels_(context.kernels) {}

  QkNormSaved forward(const at::Tensor& packed, const RopeArgs& rope) const;
  at::Tensor backward(const QkvGradients& gradients, const QkNormSaved& saved, const RopeArgs& rope,
                      const Epilogue& epilogue) const;

 private:
  QkNormArgs args(const RopeArgs& rope) const {
    return {heads_, queries_.weight().weight(), keys_.weight().weight(), eps_, rope};
  }

  Affine queries_;
  Affine keys_;
  GqaHeads heads_;
  double eps_;
  Kernels kernels_;
};

}  // namespace braid
