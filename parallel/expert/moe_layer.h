#pragma once

#include "kernels/gemm/linear.h"
#include "parallel/expert/router.h"
#include "parallel/expert/token_dispatcher.h"
#include "parallel/tensor/sequence_parallel_region.h"

namespace braid {

// A mixture of SwiGLU experts, from the Stream and back to it. Each expert rank has its share of
// the experts, and each tensor rank its share of their inner width. All of both must call. An
// expert that gets no token still finishes its gradients, which are then zero.
class MoELayer {
 public:
  struct Routed {
    Router::Choice choice;
    TokenDispatcher dispatcher;
    at::Tensor rows;  // these two are as this rank's experts got them
    at::Tensor weights;
  };

  struct Inner {
    std::shared_ptr<const Routed> routed;
    ActivationPair values;  // backward computes `after` again if it has been let go
  };

  MoELayer(const std::string& layer, const MoESpec& spec, const LayerContext& context);

  // The halves of forward. The first is all that backward needs.
  Inner forward_up(const at::Tensor& input, const Batch& batch) const;
  at::Tensor forward_down(const Inner& inner, const at::Tensor& input) const;

  // Overwrites inner.values.before. It may leave the experts' gradients to the WgradStore.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input, Inner inner,
                      const Batch& batch) const;

 private:
  at::Tensor all_tokens(const at::Tensor& held) const {
    return region_.gather(held).get().flatten(0, -2);
  }

  // As [this rank's experts, rows of one, hidden].
  at::Tensor by_expert(const at::Tensor& stacked) const {
    return stacked.unflatten(0, {local_experts_, -1});
  }

  // Runs `work` as the kind of Activity whose time depends on how popular this rank's experts are.
  void run_experts(const Routed& routed, const std::function<void()>& work) const;

  void add_wgrad(const Parameter& stacked, const at::Tensor& inner, const at::Tensor& outer,
                 const std::shared_ptr<const Routed>& routed) const;

  LayerContext context_;
  SequenceParallelRegion region_;
  Router router_;
  const Parameter& up_;
  const Parameter& down_;
  int64_t local_experts_;
};

}  // namespace braid
