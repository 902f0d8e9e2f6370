#pragma once

#include <array>

#include "kernels/attention/attention.h"
#include "runtime/model/norm.h"
#include "runtime/model/specs.h"

namespace braid {

// QK norm, as in Qwen3: an RMSNorm of each query and key head, in place on the packed QKV tensor.
class QkNorm {
 public:
  using Saved = std::array<Norm::Saved, 2>;

  QkNorm(const QkNormSpec& specs, GqaHeads heads, double eps, const LayerContext& context)
      : norms_{Norm(specs.queries, eps, context), Norm(specs.keys, eps, context)}, heads_(heads) {}

  void forward(const at::Tensor& packed, Saved& saved) const;
  void backward(const at::Tensor& packed_gradient, const Saved& saved) const;

 private:
  std::vector<at::Tensor> parts_of(const at::Tensor& packed) const;

  std::array<Norm, 2> norms_;
  GqaHeads heads_;
};

}  // namespace braid
