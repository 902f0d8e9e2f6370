#pragma once

#include "kernels/norm.h"
#include "parallel/tensor/linear.h"

namespace braid {

// RMSNorm, or LayerNorm if the spec has a bias.
class Norm {
 public:
  struct Saved {
    at::Tensor input;
    at::Tensor statistics;
  };

  Norm(const AffineSpec& spec, double eps, const LayerContext& context)
      : parameters_(spec, context), eps_(eps), kernels_(context.kernels) {}

  at::Tensor forward(const at::Tensor& input, Saved& saved, const Epilogue& epilogue = {}) const;

  // Normalises residual + dropout(branch). That sum overwrites `branch`, and is saved.input.
  at::Tensor add_forward(const at::Tensor& residual, const at::Tensor& branch,
                         const Dropout& dropout, Saved& saved, const Epilogue& epilogue) const;

  // Repeats either forward's output.
  at::Tensor recompute(const Saved& saved, const Epilogue& epilogue) const {
    return norm_forward(kernels_, saved.input, weights(), epilogue).output;
  }

  // Overwrites `gradient` with the input's gradient plus `bypass`, the residual's, which may be
  // undefined. Returns that after the epilogue.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& bypass, const Saved& saved,
                      const Epilogue& epilogue = {}) const;

 private:
  NormWeights weights() const {
    return {parameters_.weight().weight(), parameters_.bias_values(), eps_};
  }

  Affine parameters_;
  double eps_;
  Kernels kernels_;
};

}  // namespace braid
