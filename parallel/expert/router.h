#pragma once

#include "parallel/batch.h"
#include "parallel/expert/specs.h"
#include "parallel/layer_context.h"

namespace braid {

// Picks each token's experts, in float, and drops none. Every tensor rank routes all the tokens.
//
// It also has the balance loss, whose gradient it adds in backward. For one sample that is the
// number of experts times the sum, over them, of (picks for a token) x (mean probability), among
// the tokens whose labels count. Samples count by those tokens, as they do in the cross-entropy.
class Router {
 public:
  struct Choice {
    at::Tensor probabilities;  // float [tokens, experts]
    at::Tensor expert_ids;     // int64 [tokens, picks]
    at::Tensor weights;        // float [tokens, picks]
  };

  Router(std::string layer, const MoESpec& spec, const LayerContext& context);

  // `tokens` are [tokens, hidden].
  Choice forward(const at::Tensor& tokens, const Batch& batch) const;

  // Returns the tokens' gradient plus `bypass`. That and `of_weights` are this tensor rank's terms.
  // All context ranks must call.
  at::Tensor backward(const at::Tensor& of_weights, const at::Tensor& bypass,
                      const at::Tensor& tokens, const Choice& choice, const Batch& batch) const;

 private:
  at::Tensor hash_scores(const Batch& batch) const;

  // By probability.
  at::Tensor aux_loss_gradient(const Choice& choice, const Batch& batch) const;

  std::string layer_;
  Routing routing_;
  const Parameter& weight_;
  const Communicator& context_ranks_;
  const ExpertLoad* load_;
  Kernels kernels_;
  bool adds_aux_loss_;  // on one tensor rank, so that the sum of their terms has it once
};

}  // namespace braid
