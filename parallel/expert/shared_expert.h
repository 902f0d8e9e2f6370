#pragma once

#include "parallel/expert/specs.h"
#include "parallel/tensor/lora_linear.h"

namespace braid {

// An MoE layer's shared expert, in four parts, one to run behind each all-to-all. It sees all the
// [tokens, hidden], and its results are this tensor rank's partial sums, as the routed experts'
// are. So it adds no collective.
class SharedExpert {
 public:
  struct Saved {
    at::Tensor pre_act;
    at::Tensor gates;  // float [tokens], if it has a gate
  };

  SharedExpert(const SharedExpertSpec& spec, const LayerContext& context);

  Saved forward_up(const at::Tensor& tokens, const Batch& batch) const;
  at::Tensor forward_down(const Saved& saved, const Batch& batch) const;

  // Returns the gradients of pre_act, which it overwrites, and of the gates' logits.
  Saved backward_down(const at::Tensor& gradient, const Saved& saved, const Batch& batch) const;
  at::Tensor backward_up(const Saved& gradients, const at::Tensor& tokens,
                         const Batch& batch) const;

 private:
  at::Tensor activate(const Saved& saved) const;

  LocalLoraLinear up_;
  LocalLoraLinear down_;
  std::optional<LocalLoraLinear> gate_;
  Kernels kernels_;
};

}  // namespace braid
