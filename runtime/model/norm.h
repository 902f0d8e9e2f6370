#pragma once

#include "kernels/norm.h"
#include "parallel/tensor/linear.h"
#include "runtime/model/architecture.h"

namespace braid {

// RMSNorm, or LayerNorm if the spec has a bias.
class Norm {
 public:
  struct Saved {
    at::Tensor input;
    at::Tensor statistics;
  };

  // Without a spec it is the identity, and only runs the epilogues and the residual additions.
  Norm(const std::optional<AffineSpec>& spec, const Architecture& model,
       const LayerContext& context)
      : Norm(spec, model.norm_eps, model.traits.gain_offset(), context) {}
  Norm(const std::optional<AffineSpec>& spec, double eps, float gain_offset,
       const LayerContext& context);

  bool is_identity() const { return !parameters_; }

  at::Tensor forward(const at::Tensor& input, Saved& saved, const Epilogue& epilogue = {}) const;

  // Normalises residual + dropout(branch). That sum overwrites `branch`, and is saved.input.
  at::Tensor add_forward(const at::Tensor& residual, const at::Tensor& branch,
                         const Dropout& dropout, Saved& saved, const Epilogue& epilogue) const;

  // Repeats either forward's output.
  at::Tensor recompute(const Saved& saved, const Epilogue& epilogue) const {
    Saved unused;
    return forward(saved.input, unused, epilogue);
  }

  // Overwrites `gradient` with the input's gradient plus `bypass`, the residual's, which may be
  // undefined. Returns that after the epilogue.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& bypass, const Saved& saved,
                      const Epilogue& epilogue = {}) const;

  // The same, for a `gradient` that must stay as it is.
  at::Tensor backward_apart(const at::Tensor& gradient, const Saved& saved,
                            const Epilogue& epilogue) const;

 private:
  NormWeights weights_of(const Affine& parameters) const {
    return {parameters.weight().weight(), parameters.bias_values(), eps_, gain_offset_};
  }
  at::Tensor run_backward(const Affine& parameters, NormGradients gradients, const Saved& saved,
                          const Epilogue& epilogue) const;

  std::optional<Affine> parameters_;
  double eps_;
  float gain_offset_;
  Kernels kernels_;
};

}  // namespace braid
