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
  Norm::Saved attention_post_norm;
  Norm::Saved mlp_post_norm;
};

Block::Block(const Architecture& model, const BlockSpec& spec, const RotaryTables& rotary,
             const LayerContext& context)
    : attention_norm_(spec.attention_norms.pre, model, context),
      attention_(Attention::of(model, spec.attention, rotary, context)),
      attention_post_norm_(spec.attention_norms.post, model, context),
      attention_dropout_(model.dropout, spec.name + ".attention", context),
      mlp_norm_(spec.mlp_norms.pre, model, context),
      mlp_(Mlp::of(model, spec, context)),
      mlp_post_norm_(spec.mlp_norms.post, model, context),
      mlp_dropout_(model.dropout, spec.name + ".mlp", context),
      kernels_(context.kernels),
      recompute_(context.recompute) {}

at::Tensor Block::forward(const at::Tensor& input, const Batch& batch) {
  Saved saved{attention_dropout_.mask(batch), mlp_dropout_.mask(batch)};
  forward_to_mlp_up(input.variable_data(), batch, saved);
  const at::Tensor output = forward_mlp_down(batch, saved);
  free_activations(saved);
  return attach_backward(
      input, output, [this, batch, kept = std::move(saved)](const at::Tensor& gradient) mutable {
        const c10::AutoGradMode training(true);  // LoRA redraws forward's dropout
        return backward(gradient.contiguous(), batch, kept);
      });
}

void Block::forward_to_mlp_up(const at::Tensor& input, const Batch& batch, Saved& saved) const {
  at::Tensor attended = attention_->forward(
      attention_norm_.forward(input, saved.attention_norm, attention_->input_epilogue()), batch,
      saved.attention);
  if (!attention_post_norm_.is_identity())
    attended = attention_post_norm_.forward(attended, saved.attention_post_norm);
  saved.mlp = mlp_->forward_up(mlp_norm_.add_forward(input, attended, saved.attention_dropout,
                                                     saved.mlp_norm, mlp_->input_epilogue()),
                               batch);
}

at::Tensor Block::forward_mlp_down(const Batch& batch, Saved& saved) const {
  const at::Tensor& residual = saved.mlp_norm.input;
  if (mlp_post_norm_.is_identity())
    return mlp_->forward_down(saved.mlp, batch, residual, saved.mlp_dropout);
  at::Tensor output =
      mlp_post_norm_.forward(mlp_->forward_down(saved.mlp, batch, {}, {}), saved.mlp_post_norm);
  add_dropout(kernels_, residual, output, saved.mlp_dropout);
  return output;
}

void Block::free_activations(Saved& saved) const {
  if (recompute_ == Recompute::full) {
    saved = {saved.attention_dropout, saved.mlp_dropout, {saved.attention_norm.input}};
  } else if (recompute_ == Recompute::selective) {
    saved.attention.input = saved.attention.output_linear.input = at::Tensor();
    saved.mlp.up.input = saved.mlp.down.input = at::Tensor();
  }
}

void Block::forward_for_backward(const at::Tensor& input, const Batch& batch, Saved& saved) const {
  forward_to_mlp_up(input, batch, saved);
  if (!mlp_post_norm_.is_identity()) forward_mlp_down(batch, saved);
}

// The dropout masks are forward's, so this repeats it bit for bit.
void Block::recompute_activations(const Batch& batch, Saved& saved) const {
  if (recompute_ == Recompute::full) {
    const at::Tensor input = saved.attention_norm.input;
    forward_for_backward(input, batch, saved);
  } else if (recompute_ == Recompute::selective) {
    if (attention_->needs_input())
      saved.attention.input =
          attention_norm_.recompute(saved.attention_norm, attention_->input_epilogue());
    if (mlp_->needs_input())
      saved.mlp.up.input = mlp_norm_.recompute(saved.mlp_norm, mlp_->input_epilogue());
  }
}

at::Tensor Block::extend(const at::Tensor& input, const Batch& batch,
                         const BlockCache& cache) const {
  Saved unused;
  const at::Tensor attended =
      attention_->extend(attention_norm_.forward(input, unused.attention_norm), batch, cache);
  const at::Tensor middle =
      attention_post_norm_.forward(attended, unused.attention_post_norm).add_(input);
  unused.mlp = mlp_->forward_up(mlp_norm_.forward(middle, unused.mlp_norm), batch);
  return forward_mlp_down(batch, unused);
}

at::Tensor Block::input_gradient(const at::Tensor& input, const Batch& batch,
                                 const at::Tensor& gradient) const {
  Saved saved;
  forward_for_backward(input, batch, saved);
  return backward(gradient.contiguous(), batch, saved);
}

at::Tensor Block::backward(const at::Tensor& gradient, const Batch& batch, Saved& saved) const {
  recompute_activations(batch, saved);
  // The MLP's activations are the largest, and are freed before attention's backward.
  const at::Tensor middle = mlp_->backward(
      branch_gradient(gradient, saved.mlp_dropout, mlp_post_norm_,
                      std::exchange(saved.mlp_post_norm, {}), mlp_->gradient_epilogue()),
      batch, std::exchange(saved.mlp, {}));
  const at::Tensor from_attention = attention_->backward(
      backward_between_branches(middle, gradient, saved), batch, saved.attention);
  return attention_norm_.backward(from_attention, middle, saved.attention_norm);
}

at::Tensor Block::branch_gradient(const at::Tensor& gradient, const Dropout& dropout,
                                  const Norm& post_norm, const Norm::Saved& saved,
                                  const Epilogue& epilogue) const {
  if (post_norm.is_identity()) return apply_dropout(kernels_, gradient, dropout, epilogue);
  return post_norm.backward_apart(apply_dropout(kernels_, gradient, dropout), saved, epilogue);
}

at::Tensor Block::backward_between_branches(const at::Tensor& gradient, const at::Tensor& bypass,
                                            const Saved& saved) const {
  const Epilogue epilogue = attention_->gradient_epilogue();
  if (saved.attention_dropout.rate == 0 && attention_post_norm_.is_identity())
    return mlp_norm_.backward(gradient, bypass, saved.mlp_norm, epilogue);
  return branch_gradient(mlp_norm_.backward(gradient, bypass, saved.mlp_norm),
                         saved.attention_dropout, attention_post_norm_, saved.attention_post_norm,
                         epilogue);
}

}  // namespace braid
