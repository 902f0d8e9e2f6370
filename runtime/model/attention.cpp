#include "runtime/model/attention.h"

#include <utility>

namespace braid {

Attention::Attention(const Architecture& model, const BlockSpec& spec, at::Tensor rotary,
                     const LayerContext& context)
    : qkv_(spec.qkv, context),
      output_(spec.attention_output, context),
      heads_{divide(model.heads, context.mesh.tensor().size()),
             divide(model.kv_heads, context.mesh.tensor().size()), model.head_dim},
      rotary_(std::move(rotary)),
      kernels_(context.kernels) {}

at::Tensor Attention::forward(const at::Tensor& input, const Batch& batch, Saved& saved) const {
  saved.input = input;
  saved.qkv = qkv_.forward(input);
  rotate_queries_and_keys(saved.qkv, batch, Turn::forward);
  saved.attended = attention_forward(kernels_, saved.qkv, heads_);
  return output_.forward(saved.attended.output);
}

at::Tensor Attention::backward(const at::Tensor& gradient, const Batch& batch,
                               const Saved& saved) const {
  const at::Tensor qkv_gradient =
      attention_backward(kernels_, output_.backward(gradient, saved.attended.output), saved.qkv,
                         heads_, saved.attended);
  rotate_queries_and_keys(qkv_gradient, batch, Turn::backward);
  return qkv_.backward(qkv_gradient, saved.input);
}

void Attention::rotate_queries_and_keys(const at::Tensor& qkv, const Batch& batch,
                                        Turn turn) const {
  if (!rotary_.defined()) return;
  rotate(kernels_, qkv, heads_.queries + heads_.keys, rotary_, batch.positions, turn);
}

}  // namespace braid
