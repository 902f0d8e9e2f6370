#include "runtime/model/architecture.h"

#include "runtime/model/families/family_spec.h"
#include "utils/integers.h"

namespace braid {
namespace {

std::vector<int64_t> usual_blocks(const ModelConfig& config,
                                  bool (FamilyDefaults::*is_listed)(int64_t) const) {
  std::vector<int64_t> blocks;
  for (int64_t i = 0; i < config.layers; ++i) {
    if ((config.family->defaults.*is_listed)(i)) blocks.push_back(i);
  }
  return blocks;
}

int64_t usual_ffn(const ModelConfig& config) {
  if (!is_gated(config.family->traits.activation)) return 4 * config.hidden;
  return round_up(divide_up(8 * config.hidden, 3), 256);
}

std::optional<Rope> global_rope(const ModelConfig& config) {
  if (config.family->traits.learns_positions) return {};
  return Rope{config.rope_theta.value_or(config.family->defaults.rope_theta), config.rope_scaling,
              config.partial_rotary_factor.value_or(config.family->defaults.partial_rotary_factor)};
}

std::optional<Rope> sliding_rope(const ModelConfig& config) {
  const std::optional<double> usual = config.family->defaults.local_rope_theta;
  if (!usual) return global_rope(config);
  return Rope{config.local_rope_theta.value_or(*usual), config.local_rope_scaling};
}

SwigluForm swiglu_form(const ModelConfig& config) {
  const FamilyDefaults& usual = config.family->defaults;
  SwigluForm form{.alpha = static_cast<float>(config.swiglu_alpha.value_or(usual.swiglu_alpha)),
                  .shift = config.family->traits.swiglu_shift};
  if (const double limit = config.swiglu_limit.value_or(usual.swiglu_limit); limit > 0)
    form.limit = static_cast<float>(limit);
  return form;
}

// A model that is tuned keeps the bias that it came with, as it does in transformers.
double usual_bias_rate(const ModelConfig& config) {
  constexpr double kDeepSeeksRate = 1e-3;
  const bool is_tuned =
      config.pretrained || config.tuning.lora.is_on() || !config.tuning.freeze.empty();
  return is_tuned ? 0 : kDeepSeeksRate;
}

Routing routing_of(const ModelConfig& config) {
  const Family family = config.family;
  if (!family->is_moe()) return {};
  const int64_t moe_layers = std::max<int64_t>(config.layers - std::ssize(config.dense_layers), 1);
  const int64_t groups = config.expert_groups.value_or(1);
  const bool has_bias = family->has_key("routing_bias_rate");
  return {.experts = config.experts,
          .top_k = config.experts_per_token,
          .normalizes = config.normalize_routing.value_or(!family->has_key("normalize_routing") ||
                                                          config.experts_per_token > 1),
          .aux_loss_weight = config.balance_loss.value_or(family->defaults.balance_loss) /
                             static_cast<double>(moe_layers),
          .scores = family->traits.sigmoid_routing ? RouterScores::sigmoid : RouterScores::softmax,
          .scale = config.routing_scale.value_or(family->defaults.routing_scale),
          .groups = groups,
          .top_groups = config.groups_per_token.value_or(groups),
          .has_bias = has_bias,
          .bias_rate = has_bias ? config.routing_bias_rate.value_or(usual_bias_rate(config)) : 0};
}

int64_t shared_width(const ModelConfig& config, int64_t ffn) {
  if (config.family->has_key("shared_ffn")) return config.shared_ffn.value_or(ffn);
  return config.family->has_key("shared_experts") ? config.shared_experts.value_or(1) * ffn : 0;
}

// By default in DeepSeek's proportions.
std::optional<LatentShape> latent_shape(const ModelConfig& config, int64_t head_dim) {
  if (!config.family->has_key("kv_lora_rank")) return {};
  return LatentShape{config.q_lora_rank.value_or(0), config.kv_lora_rank.value_or(4 * head_dim),
                     config.rope_head_dim.value_or(2 * divide_up(head_dim, 4)),
                     config.value_head_dim.value_or(head_dim),
                     config.rope_interleave.value_or(true)};
}

DeltaNetShape deltanet_shape(const ModelConfig& config, int64_t head_dim) {
  const int64_t keys = config.linear_key_heads.value_or(config.heads);
  return {{keys, config.linear_value_heads.value_or(keys), config.linear_key_dim.value_or(head_dim),
           config.linear_value_dim.value_or(head_dim)},
          config.linear_conv_size.value_or(4)};
}

std::optional<double> score_scale(const ModelConfig& config, int64_t head_size) {
  if (config.query_pre_attn_scalar) return 1 / std::sqrt(*config.query_pre_attn_scalar);
  if (!config.mscale_all_dim || !config.rope_scaling) return {};
  const double mscale = yarn_mscale(config.rope_scaling->factor, *config.mscale_all_dim);
  return mscale * mscale / std::sqrt(head_size);
}

}  // namespace

Architecture::Architecture(const ModelConfig& config, int64_t tokens_per_sample)
    : layers(config.layers),
      hidden(config.hidden),
      heads(config.heads),
      kv_heads(config.kv_heads.value_or(heads)),
      head_dim(config.head_dim.value_or(hidden / heads)),
      ffn(config.ffn.value_or(usual_ffn(config))),
      dense_ffn(config.dense_layers.empty() ? ffn : config.dense_ffn.value_or(ffn)),
      shared_ffn(shared_width(config, ffn)),
      vocab(config.vocab),
      sequence_length(tokens_per_sample),
      positions(config.positions.value_or(tokens_per_sample)),
      dropout(config.dropout),
      init_std(config.init_std),
      traits(config.family->traits),
      norm_eps(config.norm_eps.value_or(config.family->defaults.norm_eps)),
      pad_token(config.pad_token),
      tied(config.tie_embeddings.value_or(config.family->defaults.tie_embeddings)),
      qkv_bias(config.attention_bias.value_or(config.family->defaults.attention_bias) ||
               traits.qkv_bias),
      attention_output_bias(
          config.attention_bias.value_or(config.family->defaults.attention_bias) &&
          traits.output_bias),
      mlp_bias(config.mlp_bias.value_or(config.family->defaults.mlp_bias)),
      logit_soft_cap(config.logit_soft_cap.value_or(config.family->defaults.logit_soft_cap)),
      rope(global_rope(config)),
      local_rope(sliding_rope(config)),
      sliding_window(config.sliding_window.value_or(config.family->defaults.sliding_window)),
      attention_soft_cap(
          config.attention_soft_cap.value_or(config.family->defaults.attention_soft_cap)),
      qk_norm(config.qk_norm.value_or(false) ? QkNormKind::each_head : traits.qk_norm),
      latent(latent_shape(config, head_dim)),
      deltanet(deltanet_shape(config, head_dim)),
      expert_swiglu(swiglu_form(config)),
      routing(routing_of(config)),
      dense_layers(config.dense_layers),
      trainability(config.tuning, config.family, tied) {
  if (sliding_window > 0)
    sliding_layers = config.sliding_layers.value_or(usual_blocks(config, &FamilyDefaults::slides));
  nope_layers = config.nope_layers.value_or(usual_blocks(config, &FamilyDefaults::lacks_rope));
  if (config.family->has_key("linear_layers"))
    linear_layers = config.linear_layers.value_or(usual_blocks(config, &FamilyDefaults::is_linear));
  attention_scale = score_scale(config, attention_heads().size);
}

bool Architecture::has_experts(int64_t block) const {
  return routing.experts > 0 && !std::ranges::binary_search(dense_layers, block);
}

bool Architecture::slides(int64_t block) const {
  return std::ranges::binary_search(sliding_layers, block);
}

bool Architecture::is_linear(int64_t block) const {
  return std::ranges::binary_search(linear_layers, block);
}

GqaHeads Architecture::attention_heads() const {
  if (!latent) return {heads, kv_heads, head_dim};
  return {heads, heads, head_dim + latent->rope_size, latent->value_size};
}

std::vector<std::pair<const char*, int64_t>> Architecture::split_widths() const {
  const GqaHeads all = attention_heads();
  std::vector<std::pair<const char*, int64_t>> widths{
      {"model.ffn", ffn},
      {"model.dense_ffn", dense_ffn},
      {"the queries' width", heads * all.size},
      {"the keys' and values' width", all.keys * (head_dim + all.value_size)},
      {"attention's output width", heads * all.value_size}};
  if (linear_layers.empty()) return widths;
  widths.insert(widths.end(),
                {{"DeltaNet's queries' and keys' width", 2 * deltanet.heads.key_width()},
                 {"DeltaNet's values' width", deltanet.heads.value_width()}});
  return widths;
}

AttentionSpec Architecture::attention(int64_t block) const {
  const bool hides = slides(block) && sliding_window < sequence_length;
  AttentionSpec spec{
      {attention_heads(), hides ? sliding_window : 0, attention_scale, attention_soft_cap},
      traits.attention_sinks,
      qk_norm};
  spec.gates_output = traits.gates_attention;
  if (!std::ranges::binary_search(nope_layers, block))
    spec.rope = slides(block) ? local_rope : rope;
  return spec;
}

}  // namespace braid
