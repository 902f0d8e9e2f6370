#include "runtime/model/attention_parameters.h"

#include <cmath>

namespace braid {
namespace {

// Tensor ranks each get its gradient from their own heads.
AffineSpec shared_by_heads(const std::string& name, int64_t size, WeightInit initial,
                           Share tensor) {
  const Placement weight = Placement::replicated(name + ".weight", {size}, initial);
  return {tensor.count > 1 ? weight.summed_over_tensor() : weight};
}

AffineSpec split_vector(const std::string& name, int64_t size, WeightInit initial, Share tensor) {
  return {Placement::split(name, {size}, initial, 0, {size}, tensor)};
}

WeightInit uniform_between(double low, double high) {
  return {.mean = (low + high) / 2, .uniform_bound = (high - low) / 2};
}

// One for all heads is split as they are.
AffineSpec qk_norm_spec(const Architecture& model, const std::string& name, int64_t heads,
                        Share tensor) {
  return model.qk_norm == QkNormKind::all_heads
             ? split_vector(name + ".weight", heads * model.head_dim, unit_gain(model), tensor)
             : shared_by_heads(name, model.head_dim, unit_gain(model), tensor);
}

AffineSpec attention_output_spec(const Architecture& model, const std::string& name, Share tensor) {
  return row_linear_spec(name + ".output", model.heads * model.attention_heads().value_size,
                         model.hidden, output_stddev(model), model.attention_output_bias, tensor);
}

GqaParameters gqa_parameters(const Architecture& model, const AttentionSpec& spec,
                             const std::string& name, Share tensor) {
  const int64_t queries = (spec.gates_output ? 2 : 1) * model.heads * model.head_dim;
  const int64_t keys = model.kv_heads * model.head_dim;
  GqaParameters gqa{.spec = spec,
                    .qkv = column_linear_spec(name + ".qkv", model.hidden, {queries, keys, keys},
                                              model.init_std, model.qkv_bias, tensor),
                    .output = attention_output_spec(model, name, tensor)};
  if (spec.has_sinks)
    gqa.sinks = split_vector(name + ".sinks", model.heads, {0, model.init_std}, tensor);
  if (spec.qk_norm != QkNormKind::none) {
    gqa.qk_norm = {qk_norm_spec(model, name + ".query_norm", model.heads, tensor),
                   qk_norm_spec(model, name + ".key_norm", model.kv_heads, tensor)};
  }
  return gqa;
}

LatentAttentionParameters latent_parameters(const Architecture& model, const AttentionSpec& spec,
                                            const LatentShape& shape, const std::string& name,
                                            Share tensor) {
  const auto latent = [&](const std::string& prefix, int64_t rank, int64_t more) {
    Placement gain = Placement::replicated(prefix + "_latent_norm.weight", {rank}, {.mean = 1});
    gain.sequence_parallel = true;
    return LatentSpec{replicated_linear_spec(prefix + "_down", model.hidden, {rank + more},
                                             model.init_std, model.qkv_bias),
                      {gain}};
  };
  const auto up = [&](const char* part, int64_t inputs, int64_t head_size) {
    return column_linear_spec(name + part, inputs, {model.heads * head_size}, model.init_std,
                              /*has_bias=*/false, tensor);
  };
  const bool has_q_latent = shape.q_rank > 0;
  return {spec,
          shape,
          has_q_latent ? std::optional(latent(name + ".q", shape.q_rank, 0)) : std::nullopt,
          has_q_latent ? up(".q_up", shape.q_rank, spec.op.heads.size)
                       : up(".q", model.hidden, spec.op.heads.size),
          latent(name + ".kv", shape.kv_rank, shape.rope_size),
          up(".kv_up", shape.kv_rank, model.head_dim + shape.value_size),
          attention_output_spec(model, name, tensor)};
}

// The decays start as in Mamba-2, so that the heads remember from one token to a thousand.
DeltaNetParameters deltanet_parameters(const Architecture& model, const std::string& name,
                                       Share tensor) {
  const auto [heads, taps] = model.deltanet;
  const int64_t keys = heads.key_width();
  const int64_t values = heads.value_width();
  const double bound = 1 / std::sqrt(taps);
  return {heads,
          column_linear_spec(name + ".qkvz", model.hidden, {keys, keys, values, values},
                             model.init_std, /*has_bias=*/false, tensor),
          replicated_linear_spec(name + ".gates", model.hidden, {heads.values, heads.values},
                                 model.init_std, /*has_bias=*/false),
          {Placement::split(name + ".conv.weight", {heads.qkv_width(), 1, taps},
                            uniform_between(-bound, bound), 0, {keys, keys, values}, tensor)},
          split_vector(name + ".a_log", heads.values, uniform_between(0, std::log(16)), tensor),
          split_vector(name + ".dt_bias", heads.values,
                       uniform_between(std::log(1e-3), std::log(0.1)), tensor),
          shared_by_heads(name + ".norm", heads.value_size, {.mean = 1}, tensor),
          row_linear_spec(name + ".output", values, model.hidden, output_stddev(model),
                          /*has_bias=*/false, tensor)};
}

std::vector<AffineSpec*> parts_in(GqaParameters& gqa) {
  std::vector parts{&gqa.qkv};
  if (gqa.qk_norm) parts.insert(parts.end(), {&gqa.qk_norm->queries, &gqa.qk_norm->keys});
  if (gqa.sinks) parts.push_back(&*gqa.sinks);
  parts.push_back(&gqa.output);
  return parts;
}

std::vector<AffineSpec*> parts_in(LatentAttentionParameters& mla) {
  std::vector parts{&mla.q, &mla.kv_latent.down, &mla.kv_latent.norm, &mla.kv, &mla.output};
  if (mla.q_latent) parts.insert(parts.begin(), {&mla.q_latent->down, &mla.q_latent->norm});
  return parts;
}

std::vector<AffineSpec*> parts_in(DeltaNetParameters& net) {
  return {&net.qkvz, &net.gates, &net.conv, &net.a_log, &net.dt_bias, &net.norm, &net.output};
}

}  // namespace

AttentionParameters attention_parameters(const Architecture& model, int64_t block,
                                         const std::string& name, Share tensor) {
  if (model.is_linear(block)) return deltanet_parameters(model, name + ".deltanet", tensor);
  const AttentionSpec spec = model.attention(block);
  if (model.latent) return latent_parameters(model, spec, *model.latent, name, tensor);
  return gqa_parameters(model, spec, name, tensor);
}

std::vector<AffineSpec*> parts_of(AttentionParameters& attention) {
  return std::visit([](auto& kind) { return parts_in(kind); }, attention);
}

// Attention counts only the scores that its mask leaves, and the delta rule its recurrence.
double mixing_multiply_adds(const Architecture& model, int64_t block) {
  if (const DeltaHeads heads = model.deltanet.heads; model.is_linear(block))
    return static_cast<double>(3 * heads.key_size * heads.value_width());
  const AttentionOp op = model.attention(block).op;
  return op.mean_keys(model.sequence_length) *
         static_cast<double>(model.heads * (op.heads.size + op.heads.value_size));
}

WeightInit unit_gain(const Architecture& model) { return {.mean = 1 - model.traits.gain_offset()}; }

double output_stddev(const Architecture& model) {
  return model.init_std / std::sqrt(2 * static_cast<double>(model.layers));
}

}  // namespace braid
