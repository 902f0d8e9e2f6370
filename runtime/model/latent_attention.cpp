#include <ATen/ops/cat.h>

#include "kernels/attention/rotary.h"
#include "kernels/mla/latent_cache_attention.h"
#include "parallel/context/context_attention.h"
#include "runtime/model/attention.h"
#include "runtime/model/norm.h"

namespace braid {
namespace {

constexpr double kLatentNormEps = 1e-6;  // in transformers, whatever the config says

struct Latent {
  Latent(const LatentSpec& spec, const LayerContext& context)
      : down(spec.down, LocalLoraLinear::Tokens::local, context),
        norm(spec.norm, kLatentNormEps, /*gain_offset=*/0, context) {}

  LocalLoraLinear down;
  Norm norm;
};

// Multi-head latent attention (MLA). The latents are made in the SequenceParallelRegion, so tensor
// ranks gather those and not the wider hidden states. The decoder caches the KV latent alone.
class LatentAttention final : public Attention {
 public:
  LatentAttention(const LatentAttentionParameters& mla, const RotaryTables& rotary,
                  const LayerContext& context)
      : op_(mla.spec.local_op(context.mesh.tensor().size())),
        shape_(mla.shape),
        q_latent_(mla.q_latent ? std::make_unique<Latent>(*mla.q_latent, context) : nullptr),
        q_(mla.q, context),
        kv_latent_(mla.kv_latent, context),
        kv_(mla.kv, context),
        core_(ContextAttention::of(op_, context)),
        output_(mla.output, context),
        region_(context),
        rotary_(rotary.of(mla.spec)),
        kernels_(context.kernels) {}

  Epilogue gradient_epilogue() const override { return output_.gradient_epilogue(); }

  at::Tensor forward(const at::Tensor& input, const Batch& batch, Saved& saved) const override {
    saved.input = input;
    Inner& inner = saved.inner.emplace<Inner>();
    inner.qkv = project(input.flatten(0, -2), batch, inner);
    inner.attended = core_->forward(inner.qkv, batch);
    return output_.forward(make_proj_input(inner), batch, saved.output_linear);
  }

  at::Tensor extend(const at::Tensor& input, const Batch& batch,
                    const BlockCache& cache) const override {
    Inner unused;
    const at::Tensor queries = make_queries(input[0], batch, unused);
    rotate(queries, nope_size(), batch);
    const auto [latent, rope_keys] = compress(input[0], batch, unused);
    rotate(rope_keys, 0, batch);
    const at::Tensor attended =
        latent_cache_attention(kernels_, queries, at::cat({latent, rope_keys}, 1),
                               kv_.base_weight().values, op_, cache.kv.sequences);
    return output_.forward(attended.unsqueeze(0), batch, unused.kv);
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                      const Saved& saved) const override {
    const auto& inner = std::any_cast<const Inner&>(saved.inner);
    Arriving keys = core_->send_keys(inner.qkv);
    const auto proj_input = [&] { return make_proj_input(inner); };
    QkvGradients gradients = core_->backward(
        output_backward(output_, gradient, batch, saved, proj_input).view_as(inner.attended.output),
        inner.qkv, inner.attended, batch, std::move(keys));
    const at::Tensor tokens = saved.input.flatten(0, -2);
    const at::Tensor from_queries =
        queries_backward(std::exchange(gradients.queries, {}).flatten(0, 1), tokens, batch, inner);
    const at::Tensor of_compressed = expand_backward(std::move(gradients), batch, inner);
    return kv_latent_.down.backward(of_compressed, tokens, batch, from_queries)
        .view_as(saved.input);
  }

 private:
  struct Inner {
    Norm::Saved q_norm;
    LinearSaved q;  // without a latent, its input is the layer's
    Norm::Saved kv_norm;
    LinearSaved kv;
    at::Tensor qkv;  // rotated
    AttentionOutput attended;
  };

  int64_t nope_size() const { return op_.heads.size - shape_.rope_size; }
  at::Tensor by_head(const at::Tensor& rows) const {
    return rows.flatten(0, -2).unflatten(1, {op_.heads.queries, -1});
  }

  void rotate(const at::Tensor& rows, int64_t unrotated, const Batch& batch,
              RopeDirection direction = RopeDirection::forward) const {
    rotate_tails(kernels_, rows, {rotary_, batch.positions, unrotated}, shape_.interleaves,
                 direction);
  }

  at::Tensor make_queries(const at::Tensor& tokens, const Batch& batch, Inner& inner) const {
    if (q_latent_) {
      const at::Tensor normed = q_latent_->norm.forward(q_latent_->down.forward(tokens, batch),
                                                        inner.q_norm, q_.input_epilogue());
      return q_.forward(normed, batch, inner.q);
    }
    at::Tensor queries =
        q_.forward(apply_epilogue(kernels_, tokens, q_.input_epilogue()), batch, inner.q);
    inner.q.input = at::Tensor();
    return queries;
  }

  at::Tensor queries_backward(const at::Tensor& gradient, const at::Tensor& tokens,
                              const Batch& batch, const Inner& inner) const {
    rotate(gradient, nope_size(), batch, RopeDirection::backward);
    LinearSaved linear = inner.q;
    if (!q_latent_) linear.input = apply_epilogue(kernels_, tokens, q_.input_epilogue());
    at::Tensor dgrad =
        q_.backward(apply_epilogue(kernels_, gradient, q_.gradient_epilogue()), batch, linear);
    if (!q_latent_) return dgrad;
    return q_latent_->down.backward(q_latent_->norm.backward(dgrad, {}, inner.q_norm), tokens,
                                    batch);
  }

  // The local tokens' normalised KV latent, and their keys' part that RoPE is to turn.
  std::pair<at::Tensor, at::Tensor> compress(const at::Tensor& tokens, const Batch& batch,
                                             Inner& inner) const {
    const at::Tensor both = kv_latent_.down.forward(tokens, batch);
    return {kv_latent_.norm.forward(both.narrow(1, 0, shape_.kv_rank).contiguous(), inner.kv_norm,
                                    kv_.input_epilogue()),
            both.slice(1, shape_.kv_rank).contiguous()};
  }

  // To packed QKV.
  at::Tensor project(const at::Tensor& tokens, const Batch& batch, Inner& inner) const {
    const auto [latent, local_rope_keys] = compress(tokens, batch, inner);
    Arriving arriving = region_.gather_to_keep(local_rope_keys);
    const int64_t width = op_.heads.queries * op_.heads.size;
    const at::Tensor packed = tokens.new_empty(
        {batch.positions.numel(), 2 * width + op_.heads.queries * op_.heads.value_size});
    rotate(packed.narrow(1, 0, width).copy_(make_queries(tokens, batch, inner)), nope_size(),
           batch);
    const at::Tensor rope_keys = arriving.get();
    rotate(rope_keys, 0, batch);
    pack_latent_kv(packed.slice(1, width), kv_.forward(latent, batch, inner.kv), rope_keys,
                   op_.heads);
    return packed.unflatten(0, batch.positions.sizes());
  }

  // From the keys' and the values' gradients to that of the KV projection's output.
  at::Tensor expand_backward(QkvGradients gradients, const Batch& batch, const Inner& inner) const {
    const at::Tensor of_rope_keys = by_head(gradients.keys).slice(2, nope_size()).sum(1);
    rotate(of_rope_keys, 0, batch, RopeDirection::backward);
    Arriving summed = region_.reduce(of_rope_keys);
    const at::Tensor of_kv =
        at::cat({by_head(gradients.keys).narrow(2, 0, nope_size()), by_head(gradients.values)}, 2);
    gradients = {};
    const at::Tensor dgrad = kv_.backward(
        apply_epilogue(kernels_, of_kv.flatten(1), kv_.gradient_epilogue()), batch, inner.kv);
    const at::Tensor of_latent = kv_latent_.norm.backward(dgrad, {}, inner.kv_norm);
    return at::cat({of_latent, summed.get()}, 1);
  }

  at::Tensor make_proj_input(const Inner& inner) const {
    return apply_epilogue(kernels_, inner.attended.output, output_.input_epilogue());
  }

  AttentionOp op_;  // with this rank's heads
  LatentShape shape_;
  std::unique_ptr<Latent> q_latent_;  // may be null
  LoraColumnLinear q_;
  Latent kv_latent_;
  LoraColumnLinear kv_;
  std::unique_ptr<ContextAttention> core_;
  LoraRowLinear output_;
  SequenceParallelRegion region_;
  at::Tensor rotary_;
  Kernels kernels_;
};

}  // namespace

std::unique_ptr<Attention> make_attention(const Architecture& /*model*/,
                                          const LatentAttentionParameters& mla,
                                          const RotaryTables& rotary, const LayerContext& context) {
  return std::make_unique<LatentAttention>(mla, rotary, context);
}

}  // namespace braid
