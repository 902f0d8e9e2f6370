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

}  // namespace braid
