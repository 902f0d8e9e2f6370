#pragma once

#include "parallel/batch.h"
#include "parallel/expert/specs.h"
#include "parallel/lora_factors.h"
#include "parallel/tensor/dropout_site.h"

namespace braid {

// The MoE top-k router, in float, with no capacity limit. Every tensor rank routes all the tokens.
//
// Backward adds the gradient of the auxiliary load-balancing loss. For each sample that loss is
// experts * sum over experts of (fraction of tokens routed there) * (mean probability), over the
// unmasked tokens. Samples are weighted by those tokens, as in the cross-entropy. Sigmoid scores
// are divided by their sum for it, as in DeepSeek-V3. A preference pair is two samples here.
class Router {
 public:
  struct Choice {
    at::Tensor probabilities;  // float [tokens, experts]: the softmax, or the sigmoids
    at::Tensor expert_ids;     // int64 [tokens, top_k]
    at::Tensor weights;        // float [tokens, top_k]
    at::Tensor lora_hidden;
  };

  Router(std::string layer, const MoESpec& spec, const LayerContext& context);

  // `tokens` are [tokens, hidden].
  Choice forward(const at::Tensor& tokens, const Batch& batch) const;

  // Returns the tokens' gradient plus `bypass`. That and `d_weights`, the routing weights'
  // gradient, are this tensor rank's partial sums. All context ranks must call.
  at::Tensor backward(const at::Tensor& d_weights, const at::Tensor& bypass,
                      const at::Tensor& tokens, const Choice& choice, const Batch& batch) const;

 private:
  // These two give what top-k chooses by.
  at::Tensor hash_scores(const Batch& batch) const;
  at::Tensor selection_scores(const at::Tensor& logits, const at::Tensor& probabilities) const;

  at::Tensor logit_gradient(const at::Tensor& d_weights, const Choice& choice,
                            const Batch& batch) const;

  // With respect to the probabilities. It also counts the experts' load.
  at::Tensor aux_loss_gradient(const Choice& choice, const Batch& batch) const;

  std::string layer_;
  Routing routing_;
  const Parameter& weight_;
  const Parameter* bias_;  // these two may be null
  const Parameter* routing_bias_;
  std::unique_ptr<LoraFactors> lora_;
  DropoutSite lora_dropout_;
  const Communicator& context_ranks_;
  const ExpertLoad* load_;
  Kernels kernels_;
  bool adds_aux_loss_;  // on one tensor rank only, since their gradients are summed
  bool has_backward_;
};

}  // namespace braid
