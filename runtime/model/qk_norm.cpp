#include "runtime/model/qk_norm.h"

namespace braid {

QkNormSaved QkNorm::forward(const at::Tensor& packed, const RopeArgs& rope) const {
  return qk_norm_and_rope(kernels_, packed, args(rope));
}

at::Tensor QkNorm::backward(const QkvGradients& gradients, const QkNormSaved& saved,
                            const RopeArgs& rope, const Epilogue& epilogue) const {
  at::Tensor packed = qk_norm_and_rope_backward(
      kernels_, {gradients, queries_.weight().gradient(), keys_.weight().gradient()}, saved,
      args(rope), epilogue);
  queries_.weight().mark_grad_ready();
  keys_.weight().mark_grad_ready();
  return packed;
}

FullQkNormArgs FullQkNorm::args() const {
  return {queries_.weight().weight(), keys_.weight().weight(), eps_, tensor_.size(),
          [this](const at::Tensor& sums) { tensor_.all_reduce(sums).wait(); }};
}

QkNormSaved FullQkNorm::forward(const at::Tensor& packed) const {
  return full_qk_norm(kernels_, packed, args());
}

void FullQkNorm::backward(const at::Tensor& gradient, const QkNormSaved& saved) const {
  const at::Tensor of_weights = full_qk_norm_backward(kernels_, gradient, saved, args());
  int64_t first = 0;
  for (const Parameter* weight : {&queries_.weight(), &keys_.weight()}) {
    const int64_t width = weight->placement().held_elements();
    weight->add_gradient(of_weights.narrow(0, first, width));
    first += width;
  }
}

}  // namespace braid
