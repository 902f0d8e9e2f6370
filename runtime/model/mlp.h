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
    Activated inner;  // backward computes `after` again if it has been let go
  };

  Mlp(const Architecture& model, const BlockSpec& spec, const LayerContext& context)
      : up_(spec.up, context),
        down_(spec.down, context),
        activation_(model.gated ? Activation::swiglu : Activation::gelu),
        kernels_(context.kernels) {}

  // As for a linear layer.
  Outlet input_outlet() const { return up_.input_outlet(); }
  Outlet gradient_outlet() const { return down_.gradient_outlet(); }

  // The first half of forward, which is all that backward needs.
  Saved expand(const at::Tensor& input) const {
    return {input, up_.forward(input, activation_, down_.input_outlet())};
  }

  // The second half: residual + dropout(the branch).
  at::Tensor contract(const Saved& saved, const at::Tensor& residual,
                      const Dropout& dropout) const {
    return down_.add_forward(saved.inner.after, residual, dropout);
  }

  // May overwrite saved.inner.before.
  at::Tensor backward(const at::Tensor& gradient, Saved saved) const;

 private:
  ColumnLinear up_;
  RowLinear down_;
  Activation activation_;
  Kernels kernels_;
};

}  // namespace braid
