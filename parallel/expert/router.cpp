#include "parallel/expert/router.h"

#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/zeros_like.h>

#include "kernels/gemm/linear.h"
#include "kernels/random.h"
#include "parallel/expert/load.h"
#include "utils/hash.h"

namespace braid {
namespace {

// Sigmoids may all be zero.
at::Tensor row_sums(const at::Tensor& scores) {
  return scores.sum(1, /*keepdim=*/true).add_(1e-20);
}

// Sums over each sequence of a micro-batch: its rows, or the sequences of its packed pairs.
class Sequences {
 public:
  explicit Sequences(const Batch& batch) : batch_(batch) {}

  // [tokens, width] to [sequences, 1, width]. Counts are exact in any order, so atomics do no harm.
  at::Tensor sum_counts(const at::Tensor& counts) const {
    if (!batch_.pairs) return counts.unflatten(0, batch_.labels.sizes()).sum(1, /*keepdim=*/true);
    return counts.new_zeros({batch_.pairs->sequences() + 1, counts.size(1)})
        .index_add_(0, batch_.pairs->sequence_ids.flatten(), counts)
        .unsqueeze(1);
  }

  // The reverse: each token gets its sequence's values, in a shape that broadcasts with the labels.
  at::Tensor spread(const at::Tensor& values) const {
    if (!batch_.pairs) return values;
    return values.index_select(0, batch_.pairs->sequence_ids.flatten())
        .view({batch_.labels.size(0), -1, values.size(2)});
  }

  // [width]. It leaves out the padding after packed pairs, whose length depends on the layout.
  at::Tensor total(const at::Tensor& counts) const {
    return batch_.pairs ? sum_counts(counts).slice(0, 0, -1).flatten(0, 1).sum(0) : counts.sum(0);
  }

 private:
  const Batch& batch_;
};

}  // namespace

Router::Router(std::string layer, const MoESpec& spec, const LayerContext& context)
    : layer_(std::move(layer)),
      routing_(spec.routing),
      weight_(context.parameters.declare(spec.router)),
      bias_(spec.biases ? &context.parameters.declare(spec.biases->router) : nullptr),
      routing_bias_(spec.routing_bias ? &context.parameters.declare_buffer(*spec.routing_bias)
                                      : nullptr),
      lora_(spec.router_adapters.empty()
                ? nullptr
                : std::make_unique<LoraFactors>(spec.router, spec.router_adapters,
                                                /*splits_tokens=*/false, context)),
      lora_dropout_(lora_ ? spec.router_adapters.front().dropout : 0, "lora", context),
      context_ranks_(context.mesh.context()),
      load_(context.expert_load),
      // Tensor ranks route the same tokens, and must break near ties identically.
      kernels_(context.kernels.untuned()),
      adds_aux_loss_(context.mesh.tensor().rank() == 0),
      has_backward_(spec.has_backward) {}

Router::Choice Router::forward(const at::Tensor& tokens, const Batch& batch) const {
  const at::Tensor scores =
      at::empty({tokens.size(0), routing_.experts}, tokens.options().dtype(at::kFloat));
  gemm(kernels_, {tokens, weight_.weight().t(), scores});
  if (bias_ != nullptr) scores.add_(bias_->weight());
  Choice choice;
  if (lora_) {
    choice.lora_hidden = lora_->forward_a(tokens, lora_dropout_.gathered_mask(batch));
    lora_->forward_b(choice.lora_hidden, scores);
  }
  choice.probabilities =
      routing_.scores == RouterScores::sigmoid ? scores.sigmoid() : scores.softmax(1);
  const at::Tensor ranked =
      routing_.hash_routing ? hash_scores(batch) : selection_scores(scores, choice.probabilities);
  choice.expert_ids = std::get<1>(ranked.topk(routing_.top_k, 1));
  choice.weights = choice.probabilities.gather(1, choice.expert_ids);
  if (routing_.normalizes) choice.weights.div_(row_sums(choice.weights));
  if (routing_.scale != 1) choice.weights.mul_(routing_.scale);
  if (adds_aux_loss_ && !has_backward_ && c10::GradMode::is_enabled())
    aux_loss_gradient(choice, batch);
  return choice;
}

at::Tensor Router::hash_scores(const Batch& batch) const {
  const at::Tensor samples = random_bits(named_key(0, layer_), batch.sample_ids).unsqueeze(1);
  return random_bits(random_bits(samples, batch.sample_positions).view({-1, 1}),
                     at::arange(routing_.experts, batch.sample_positions.options()));
}

at::Tensor Router::selection_scores(const at::Tensor& logits,
                                    const at::Tensor& probabilities) const {
  const bool limits_groups = routing_.top_groups < routing_.groups;
  if (routing_bias_ == nullptr && !limits_groups) return logits;
  at::Tensor scores =
      routing_bias_ != nullptr ? probabilities.add(routing_bias_->weight()) : probabilities.clone();
  if (!limits_groups) return scores;
  const at::Tensor by_group = scores.unflatten(1, {routing_.groups, -1});
  const at::Tensor of_groups = std::get<0>(by_group.topk(2, 2)).sum(2);
  const at::Tensor is_left_out =
      of_groups.new_ones(of_groups.sizes(), at::kBool)
          .scatter_(1, std::get<1>(of_groups.topk(routing_.top_groups, 1)), false);
  by_group.masked_fill_(is_left_out.unsqueeze(2), -INFINITY);
  return scores;
}

at::Tensor Router::logit_gradient(const at::Tensor& d_weights, const Choice& choice,
                                  const Batch& batch) const {
  const at::Tensor& probabilities = choice.probabilities;
  at::Tensor d_picked = routing_.scale != 1 ? d_weights.mul(routing_.scale) : d_weights;
  if (routing_.normalizes) {
    d_picked = d_picked.sub(d_weights.mul(choice.weights).sum(1, /*keepdim=*/true))
                   .div_(row_sums(probabilities.gather(1, choice.expert_ids)));
  }
  const at::Tensor d_probabilities =
      at::zeros_like(probabilities).scatter_(1, choice.expert_ids, d_picked);
  if (adds_aux_loss_ && batch.labels.defined())
    d_probabilities.add_(aux_loss_gradient(choice, batch), routing_.aux_loss_weight);
  return routing_.scores == RouterScores::sigmoid
             ? at::sigmoid_backward(d_probabilities, probabilities)
             : at::_softmax_backward_data(d_probabilities, probabilities, 1, at::kFloat);
}

at::Tensor Router::backward(const at::Tensor& d_weights, const at::Tensor& bypass,
                            const at::Tensor& tokens, const Choice& choice,
                            const Batch& batch) const {
  const at::Tensor d_scores = logit_gradient(d_weights, choice, batch).to(tokens.scalar_type());
  at::Tensor gradient = linear_forward(kernels_, d_scores, weight_.weight().t(), {}, bypass);
  if (!weight_.is_frozen()) accumulate_wgrad(kernels_, weight_.gradient(), d_scores, tokens);
  weight_.mark_grad_ready();
  if (bias_ != nullptr) bias_->add_gradient(d_scores.sum(0, /*keepdim=*/false, at::kFloat));
  if (!lora_) return gradient;
  lora_->wgrad_b(d_scores, choice.lora_hidden);
  return lora_->backward_a(lora_->dgrad_b(d_scores), tokens, lora_dropout_.gathered_mask(batch),
                           gradient);
}

// The loss is linear in the probabilities, given each whole sample's expert counts.
at::Tensor Router::aux_loss_gradient(const Choice& choice, const Batch& batch) const {
  const at::Tensor mask = batch.labels.ge(0).unsqueeze(2);
  const at::Tensor picked = at::zeros_like(choice.probabilities).scatter_(1, choice.expert_ids, 1);
  const Sequences sequences(batch);
  const at::Tensor by_sample = sequences.sum_counts(picked.mul(mask.flatten(0, 1)));
  context_ranks_.all_reduce(by_sample).wait();
  const at::Tensor total_count = by_sample.sum(2, /*keepdim=*/true).clamp_min_(1);
  by_sample.mul_(routing_.experts * routing_.top_k).div_(total_count).div_(batch.token_count);
  at::Tensor gradient = sequences.spread(by_sample).mul(mask).flatten(0, 1);
  const bool is_softmax = routing_.scores == RouterScores::softmax;
  at::Tensor terms = gradient.mul(choice.probabilities);
  if (!is_softmax) {
    const at::Tensor sums = row_sums(choice.probabilities);
    terms = terms.sum(1, /*keepdim=*/true).div_(sums);
    gradient.sub_(terms).div_(sums);
  }
  if (load_ != nullptr) load_->add(layer_, sequences.total(picked), terms.sum());
  return gradient;
}

}  // namespace braid
