#include "runtime/model/block.h"

#include <utility>

#include "utils/autograd.h"

namespace braid {

struct Block::Saved {
  Dropout attention_dropout;
  Dropout mlp_dropout;
  Norm::Saved attention_norm;
  Attention::Saved attention;
  Norm::Saved mlp_norm;
  Mlp::Saved mlp;
};

Block::Block(const Architecture& model, const BlockSpec& spec, const at::Tensor& rotary,
             const LayerContext& context)
    : attention_norm_(spec.attention_norm, model.norm_eps, context),
      attention_(model, spec, rotary, context),
      attention_dropout_(model.dropout, spec.name + ".attention", context),
      mlp_norm_(spec.mlp_norm, model.norm_eps, context),
      mlp_(model, spec, context),
      mlp_dropout_(model.dropout, spec.name + ".mlp", context),
      kernels_(context.kernels),
      recompute_(context.recompute) {}

at::Tensor Block::forward(const at::Tensor& input, const Batch& batch) {
  Saved saved{attention_dropout_.mask(batch), mlp_dropout_.mask(batch)};
  const at::Tensor output =
      mlp_.forward(first_half(input.variable_data(), batch, saved), saved.mlp);
  add_dropout(kernels_, saved.mlp_norm.input, output, saved.mlp_dropout);
  forget(saved);
  return attach_backward(
      input, output, [this, batch, kept = std::move(saved)](const at::Tensor& gradient) mutable {
        return backward(gradient.contiguous(), batch, kept);
      });
}

at::Tensor Block::first_half(const at::Tensor& input, const Batch& batch, Saved& saved) const {
  const at::Tensor attended = attention_.forward(
      attention_norm_.forward(input, saved.attention_norm), batch, saved.attention);
  return mlp_norm_.add_forward(input, attended, saved.attention_dropout, saved.mlp_norm);
}

void Block::forget(Saved& saved) const {
  if (recompute_ == Recompute::full) {
    saved = {saved.attention_dropout, saved.mlp_dropout, {saved.attention_norm.input}};
  } else if (recompute_ == Recompute::selective) {
    saved.attention.input = saved.mlp.input = saved.mlp.activated = at::Tensor();
  }
}

// The masks are those of forward, so this repeats it bit for bit.
void Block::recall(const Batch& batch, Saved& saved) const {
  if (recompute_ == Recompute::full) {
    const at::Tensor input = saved.attention_norm.input;
    saved.mlp = mlp_.expand(first_half(input, batch, saved));
  } else if (recompute_ == Recompute::selective) {
    saved.attention.input = attention_norm_.recompute(saved.attention_norm);
    saved.mlp.input = mlp_norm_.recompute(saved.mlp_norm);
  }
}

at::Tensor Block::extend(const at::Tensor& input, const Batch& batch,
                         const KeyValueCache& cache) const {
  Saved unused;
  const at::Tensor middle =
      attention_.extend(attention_norm_.forward(input, unused.attention_norm), batch, cache)
          .add_(input);
  return mlp_.forward(mlp_norm_.forward(middle, unused.mlp_norm), unused.mlp).add_(middle);
}

at::Tensor Block::backward(const at::Tensor& gradient, const Batch& batch, Saved& saved) const {
  recall(batch, saved);
  // The MLP's tensors are the largest, and are let go before attention needs room.
  const at::Tensor from_mlp = mlp_.backward(apply_dropout(kernels_, gradient, saved.mlp_dropout),
                                            std::exchange(saved.mlp, {}));
  const at::Tensor middle = mlp_norm_.backward(from_mlp, gradient, saved.mlp_norm);
  const at::Tensor from_attention = attention_.backward(
      apply_dropout(kernels_, middle, saved.attention_dropout), batch, saved.attention);
  return attention_norm_.backward(from_attention, middle, saved.attention_norm);
}

}  // namespace braid
