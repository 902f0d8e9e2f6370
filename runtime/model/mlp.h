#pragma once

#include "kernels/activation.h"
#include "parallel/tensor/linear.h"
#include "runtime/model/specs.h"

namespace braid {

// A block's second branch. Each tensor rank has its share of the inner width.
class Mlp {
 public:
  struct Saved {
    at::Tensor input;
    at::Tensor up;
    at::Tensor activated;  // backward computes it again if it has been let go
  };

  Mlp(const Architecture& model, const BlockSpec& spec, const LayerContext& context)
      : up_(spec.up, context),
        down_(spec.down, context),
        activation_(model.gated ? Activation::swiglu : Activation::gelu),
        kernels_(context.kernels) {}

  at::Tensor forward(const at::Tensor& input, Saved& saved) const;

  // As much of forward as backward needs.
  Saved expand(const at::Tensor& input) const;

  // Overwrites saved.up.
  at::Tensor backward(const at::Tensor& gradient, const Saved& saved) const;

 private:
  ColumnLinear up_;
  RowLinear down_;
  Activation activation_;
  Kernels kernels_;
};

}  // namespace braid
