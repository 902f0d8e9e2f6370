#pragma once

#include "kernels/gemm/linear.h"
#include "parallel/expert/expert_biases.h"
#include "parallel/expert/expert_lora.h"
#include "parallel/expert/router.h"
#include "parallel/expert/shared_expert.h"
#include "parallel/expert/token_dispatcher.h"
#include "parallel/tensor/sequence_parallel_region.h"

namespace braid {

// A dropless mixture-of-experts (MoE) layer: router, token dispatch and SwiGLU by grouped GEMMs.
// Expert ranks split the experts, and tensor ranks their inner width; all of both must call. Input
// and output are in the SequenceParallelRegion. An expert without tokens gets zero gradients.
class MoELayer {
 public:
  struct Routed {
    Router::Choice choice;
    TokenDispatcher dispatcher;
    at::Tensor rows;  // with `weights`, as dispatched to the local experts
    at::Tensor weights;
    Dropout lora_dropout;

    ExpertLora::Rows lora_rows() const { return {dispatcher.groups(), lora_dropout}; }
  };

  struct Inner {
    std::shared_ptr<const Routed> routed;
    ActivationPair values;  // backward recomputes `post_act` if it was freed
    SharedExpert::Saved shared;
  };

  MoELayer(const std::string& layer, const MoESpec& spec, const LayerContext& context);

  // The two halves of forward. Backward needs only the first.
  Inner forward_up(const at::Tensor& input, const Batch& batch) const;
  at::Tensor forward_down(const Inner& inner, const at::Tensor& input, const Batch& batch) const;

  // Overwrites the pre-activations. May defer the experts' wgrads to the WgradStore.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input, Inner inner,
                      const Batch& batch) const;

 private:
  at::Tensor all_tokens(const at::Tensor& held) const {
    return region_.gather(held).get().flatten(0, -2);
  }

  // As [local experts, rows of one, hidden].
  at::Tensor by_expert(const at::Tensor& stacked) const {
    return stacked.unflatten(0, {local_experts_, -1});
  }

  // by_expert() of a weight, in FP8 if the experts are. It is transposed unless the GEMM
  // `sums_rows`.
  GemmOperand operand(const Parameter& stacked, bool sums_rows) const;

  // Backward through the local experts. Leaves pre_act's gradient in its place.
  ExpertRows expert_gradients(const at::Tensor& d_outputs, Inner& inner, const GemmOperand& up,
                              const GemmOperand& down) const;

  // A mask for the dispatched rows, by each one's sample, position and expert.
  Dropout dispatch_lora_dropout(const TokenDispatcher& dispatcher, const Router::Choice& choice,
                                const Batch& batch) const;

  // Runs `work` as an Activity::Kind::experts, whose time depends on the local experts' load.
  void run_experts(const Routed& routed, const std::function<void()>& work) const;

  void add_wgrad(const Parameter& stacked, const at::Tensor& inner, const at::Tensor& outer,
                 const std::shared_ptr<const Routed>& routed) const;

  LayerContext context_;
  SequenceParallelRegion region_;
  Router router_;
  const Parameter& up_;
  std::optional<ExpertUpBias> up_bias_;
  std::vector<ExpertLora> up_loras_;
  const Parameter& down_;
  std::optional<ExpertDownBias> down_bias_;
  std::vector<ExpertLora> down_loras_;
  std::optional<SharedExpert> shared_;
  DropoutSite lora_dropout_;
  int64_t local_experts_;
  SwigluForm swiglu_;
};

}  // namespace braid
