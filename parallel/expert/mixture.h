#pragma once

#include "kernels/linear.h"
#include "parallel/expert/dispatch.h"
#include "parallel/expert/router.h"
#include "parallel/tensor/stream.h"

namespace braid {

// A mixture of SwiGLU experts, from the Stream and back to it. Each expert rank has its share of
// the experts, and each tensor rank its share of their inner width. All of both must call. An
// expert that gets no token still finishes its gradients, which are then zero.
class Mixture {
 public:
  struct Routed {
    Router::Choice choice;
    Dispatch dispatch;
    at::Tensor rows;  // these two are as this rank's experts got them
    at::Tensor weights;
  };

  struct Inner {
    std::shared_ptr<const Routed> routed;
    Activated values;  // backward computes `after` again if it has been let go
  };

  Mixture(const std::string& layer, const MixtureSpec& spec, const LayerContext& context);

  // The halves of forward. The first is all that backward needs.
  Inner expand(const at::Tensor& input, const Batch& batch) const;
  at::Tensor contract(const Inner& inner, const at::Tensor& input) const;

  // Overwrites inner.values.before. It may leave the experts' gradients to the GradientSink.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input, Inner inner,
                      const Batch& batch) const;

 private:
  at::Tensor all_tokens(const at::Tensor& held) const {
    return stream_.gather(held).get().flatten(0, -2);
  }

  // As [this rank's experts, rows of one, hidden].
  at::Tensor by_expert(const at::Tensor& stacked) const {
    return stacked.unflatten(0, {held_experts_, -1});
  }

  // Runs `work` as the kind of Activity whose time depends on how popular this rank's experts are.
  void at_experts(const Routed& routed, const std::function<void()>& work) const;

  void add_gradient(const Parameter& stacked, const at::Tensor& inner, const at::Tensor& outer,
                    const std::shared_ptr<const Routed>& routed) const;

  LayerContext context_;
  Stream stream_;
  Router router_;
  const Parameter& up_;
  const Parameter& down_;
  int64_t held_experts_;
};

}  // namespace braid
