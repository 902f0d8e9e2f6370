#include "runtime/model/attention.h"

#include <utility>

namespace braid {

at::Tensor rotary_table_of(const Architecture& model, at::Device device) {
  if (!model.rope) return {};
  return rotary_table(model.sequence_length, model.rope->frequencies(model.head_dim),
                      model.rope->amplitude(), device);
}

Attention::Attention(const Architecture& model, const BlockSpec& spec, at::Tensor rotary,
                     const LayerContext& context)
    : heads_{divide(model.heads, context.mesh.tensor().size()),
             divide_up(model.kv_heads, context.mesh.tensor().size()), model.head_dim},
      qkv_(spec.qkv, context),
      head_norms_(spec.head_norms
                      ? std::optional(HeadNorms(*spec.head_norms, heads_, model.norm_eps, context))
                      : std::nullopt),
      ring_(heads_, context),
      output_(spec.attention_output, context),
      rotary_(std::move(rotary)),
      kernels_(context.kernels) {
  if (model.kv_heads % context.mesh.tensor().size() != 0)
    shared_heads_.emplace(heads_, model.kv_heads, context);
}

void Attention::project(const at::Tensor& input, const Batch& batch, Saved& saved) const {
  saved.input = input;
  saved.qkv = qkv_.forward(input).view({batch.positions.size(0), batch.positions.size(1), -1});
  if (shared_heads_) saved.qkv = shared_heads_->forward(saved.qkv);
  if (head_norms_) head_norms_->forward(saved.qkv, saved.head_norms);
  rotate(kernels_, saved.qkv, heads_.queries + heads_.keys, {rotary_, batch.positions});
}

at::Tensor Attention::deliver_output(const Saved& saved) const {
  return deliver(kernels_, saved.attended.output, output_.input_outlet());
}

at::Tensor Attention::forward(const at::Tensor& input, const Batch& batch, Saved& saved) const {
  project(input, batch, saved);
  saved.attended = ring_.forward(saved.qkv, batch);
  saved.delivered = deliver_output(saved);
  return output_.forward(saved.delivered);
}

at::Tensor Attention::extend(const at::Tensor& input, const Batch& batch,
                             const CachedTexts& cached) const {
  Saved saved;
  project(input, batch, saved);
  return output_.forward(cached_attention(kernels_, saved.qkv, heads_, cached));
}

at::Tensor Attention::backward(const at::Tensor& gradient, const Batch& batch,
                               const Saved& saved) const {
  Arriving keys = ring_.send_keys(saved.qkv);
  at::Tensor pull = output_.backward(
      gradient, saved.delivered.defined() ? saved.delivered : deliver_output(saved));
  // Each of these takes the place of the one before, whose memory is then free.
  pull = projection_gradient(
      ring_.backward(pull, saved.qkv, saved.attended, batch, std::move(keys)), batch, saved);
  return qkv_.backward(pull, saved.input);
}

at::Tensor Attention::projection_gradient(const QkvGradients& gradients, const Batch& batch,
                                          const Saved& saved) const {
  const Rotation rotation{rotary_, batch.positions};
  if (!head_norms_ && !shared_heads_)
    return join_heads(kernels_, gradients, rotation, qkv_.gradient_outlet());
  at::Tensor joined = join_heads(kernels_, gradients, rotation);
  if (head_norms_) head_norms_->backward(joined, saved.head_norms);
  if (shared_heads_) joined = shared_heads_->backward(joined);
  return deliver(kernels_, joined, qkv_.gradient_outlet());
}

}  // namespace braid
