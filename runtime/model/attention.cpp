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
  rotate_queries_and_keys(saved.qkv, batch, Turn::forward);
}

at::Tensor Attention::forward(const at::Tensor& input, const Batch& batch, Saved& saved) const {
  project(input, batch, saved);
  saved.attended = attention_forward(kernels_, saved.qkv, heads_, batch.documents);
  return output_.forward(saved.attended.output);
}

at::Tensor Attention::extend(const at::Tensor& input, const Batch& batch,
                             const KeyValueCache& cache) const {
  Saved saved;
  project(input, batch, saved);
  return output_.forward(cached_attention(saved.qkv, heads_, batch.positions, cache));
}

at::Tensor Attention::backward(const at::Tensor& gradient, const Batch& batch,
                               const Saved& saved) const {
  const at::Tensor qkv_gradient =
      attention_backward(kernels_, output_.backward(gradient, saved.attended.output), saved.qkv,
                         heads_, saved.attended, batch.documents);
  rotate_queries_and_keys(qkv_gradient, batch, Turn::backward);
  if (head_norms_) head_norms_->backward(qkv_gradient, saved.head_norms);
  return qkv_.backward(shared_heads_ ? shared_heads_->backward(qkv_gradient) : qkv_gradient,
                       saved.input);
}

void Attention::rotate_queries_and_keys(const at::Tensor& qkv, const Batch& batch,
                                        Turn turn) const {
  if (!rotary_.defined()) return;
  rotate(kernels_, qkv, heads_.queries + heads_.keys, rotary_, batch.positions, turn);
}

}  // namespace braid
