#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/stack.h>

#include "kernels/attention/sinks.h"
#include "parallel/context/context_attention.h"
#include "parallel/tensor/shared_kv_heads.h"
#include "runtime/model/attention.h"
#include "runtime/model/qk_norm.h"

namespace braid {
namespace {

// Causal self-attention with grouped queries, as its AttentionSpec says.
class GqaAttention final : public Attention {
 public:
  GqaAttention(const Architecture& model, const GqaParameters& gqa, const RotaryTables& rotary,
               const LayerContext& context)
      : op_(gqa.spec.local_op(context.mesh.tensor().size())),
        gates_output_(gqa.spec.gates_output),
        qkv_(gqa.qkv, context),
        qk_norm_(gqa.qk_norm && gqa.spec.qk_norm == QkNormKind::each_head
                     ? std::optional(QkNorm(*gqa.qk_norm, op_.heads, model, context))
                     : std::nullopt),
        full_qk_norm_(gqa.qk_norm && !qk_norm_
                          ? std::optional(FullQkNorm(*gqa.qk_norm, model, context))
                          : std::nullopt),
        sinks_(gqa.sinks ? &context.parameters.declare(gqa.sinks->weight) : nullptr),
        core_(ContextAttention::of(op_, context)),
        output_(gqa.output, context),
        rotary_(rotary.of(gqa.spec)),
        kernels_(context.kernels) {
    if (model.kv_heads % context.mesh.tensor().size() != 0)
      shared_heads_.emplace(op_.heads, model.kv_heads, context);
  }

  Epilogue input_epilogue() const override { return qkv_.input_epilogue(); }
  Epilogue gradient_epilogue() const override { return output_.gradient_epilogue(); }
  bool needs_input() const override { return qkv_.needs_input(); }

  at::Tensor forward(const at::Tensor& input, const Batch& batch, Saved& saved) const override {
    if (needs_input()) saved.input = input;
    Inner& inner = saved.inner.emplace<Inner>(project(input, batch));
    inner.attended = core_->forward(inner.qkv, batch);
    if (sinks_ != nullptr) add_sinks(kernels_, inner.attended, sinks_->weight());
    return output_.forward(make_proj_input(inner), batch, saved.output_linear);
  }

  at::Tensor extend(const at::Tensor& input, const Batch& batch,
                    const BlockCache& cache) const override {
    Inner inner = project(input, batch);
    inner.attended = kv_cache_attention(kernels_, inner.qkv, op_, cache.kv);
    if (sinks_ != nullptr) add_sinks(kernels_, inner.attended, sinks_->weight());
    LinearSaved unused;
    return output_.forward(make_proj_input(inner), batch, unused);
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                      const Saved& saved) const override {
    const auto& inner = std::any_cast<const Inner&>(saved.inner);
    Arriving keys = core_->send_keys(inner.qkv);
    at::Tensor grad = output_backward(output_, gradient, batch, saved, [&] {
                        return make_proj_input(inner);
                      }).view_as(inner.attended.output);
    at::Tensor of_gates;
    if (gates_output_) {
      of_gates = at::sigmoid_backward(grad.mul(inner.attended.output), inner.gates);
      grad.mul_(inner.gates);
    }
    if (sinks_ != nullptr && !sinks_->is_frozen())
      sinks_->add_gradient(sink_gradients(kernels_, grad, inner.attended, sinks_->weight()));
    // Reassigning `grad` frees the previous gradient.
    grad = projection_gradient(
        core_->backward(grad, inner.qkv, inner.attended, batch, std::move(keys)),
        std::exchange(of_gates, {}), batch, inner);
    return qkv_.backward(grad, batch, {saved.input, inner.lora_hidden});
  }

 private:
  struct Inner {
    at::Tensor lora_hidden;
    at::Tensor gates;  // after their sigmoid
    QkNormSaved qk_norm;
    at::Tensor qkv;  // normalised and rotated
    AttentionOutput attended;
  };

  int64_t query_width() const { return op_.heads.queries * op_.heads.size; }

  RopeArgs rope_for(const Batch& batch) const {
    return {rotary_, batch.positions, rotary_.defined() ? op_.heads.size - 2 * rotary_.size(2) : 0};
  }

  Inner project(const at::Tensor& input, const Batch& batch) const {
    LinearSaved linear;
    Inner inner{.qkv = qkv_.forward(input, batch, linear)
                           .view({batch.positions.size(0), batch.positions.size(1), -1})};
    inner.lora_hidden = linear.lora_hidden;
    if (gates_output_) split_off_gates(inner);
    if (full_qk_norm_) inner.qk_norm = full_qk_norm_->forward(inner.qkv);
    if (shared_heads_) inner.qkv = shared_heads_->forward(inner.qkv);
    if (qk_norm_) {
      inner.qk_norm = qk_norm_->forward(inner.qkv, rope_for(batch));
    } else {
      apply_rope(kernels_, inner.qkv, op_.heads.queries + op_.heads.keys, rope_for(batch));
    }
    return inner;
  }

  void split_off_gates(Inner& inner) const {
    const at::Tensor both =
        inner.qkv.narrow(2, 0, 2 * query_width()).unflatten(2, {-1, 2, op_.heads.size});
    inner.gates = both.select(3, 1).sigmoid().flatten(2);
    inner.qkv = at::cat({both.select(3, 0).flatten(2), inner.qkv.slice(2, 2 * query_width())}, 2);
  }

  at::Tensor join_gates(const at::Tensor& of_qkv, const at::Tensor& of_gates) const {
    const auto by_head = [&](const at::Tensor& rows) {
      return rows.narrow(2, 0, query_width()).unflatten(2, {-1, op_.heads.size});
    };
    return at::cat({at::stack({by_head(of_qkv), by_head(of_gates)}, 3).flatten(2),
                    of_qkv.slice(2, query_width())},
                   2);
  }

  at::Tensor make_proj_input(const Inner& inner) const {
    const at::Tensor& output = inner.attended.output;
    return apply_epilogue(kernels_, gates_output_ ? output.mul(inner.gates) : output,
                          output_.input_epilogue());
  }

  at::Tensor projection_gradient(const QkvGradients& gradients, const at::Tensor& of_gates,
                                 const Batch& batch, const Inner& inner) const {
    const RopeArgs rotation = rope_for(batch);
    const bool packs_last = !shared_heads_ && !full_qk_norm_ && !gates_output_;
    const Epilogue epilogue = packs_last ? qkv_.gradient_epilogue() : Epilogue();
    at::Tensor joined = qk_norm_ ? qk_norm_->backward(gradients, inner.qk_norm, rotation, epilogue)
                                 : pack_qkv_gradients(kernels_, gradients, rotation, epilogue);
    if (packs_last) return joined;
    if (shared_heads_) joined = shared_heads_->backward(joined);
    if (full_qk_norm_) full_qk_norm_->backward(joined, inner.qk_norm);
    if (gates_output_) joined = join_gates(joined, of_gates);
    return apply_epilogue(kernels_, joined, qkv_.gradient_epilogue());
  }

  AttentionOp op_;  // with this rank's heads
  bool gates_output_;
  LoraColumnLinear qkv_;
  std::optional<SharedKvHeads> shared_heads_;
  std::optional<QkNorm> qk_norm_;
  std::optional<FullQkNorm> full_qk_norm_;
  const Parameter* sinks_;  // may be null
  std::unique_ptr<ContextAttention> core_;
  LoraRowLinear output_;
  at::Tensor rotary_;
  Kernels kernels_;
};

}  // namespace

std::unique_ptr<Attention> make_attention(const Architecture& model, const GqaParameters& gqa,
                                          const RotaryTables& rotary, const LayerContext& context) {
  return std::make_unique<GqaAttention>(model, gqa, rotary, context);
}

}  // namespace braid
