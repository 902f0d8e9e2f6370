#include "runtime/config/checks.h"
#include "runtime/config/keys.h"
#include "runtime/config/tuning_checks.h"
#include "runtime/model/families/family_spec.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr int64_t kMaxExperts = 1 << 18;  // over all blocks; an export names each

void check_sizes(const ModelConfig& given, const Architecture& model) {
  if (!given.head_dim && model.hidden % model.heads != 0) {
    throw InputError("model.hidden (", model.hidden, ") is not a multiple of model.heads (",
                     model.heads, "); change one of them, or set model.head_dim");
  }
  if (model.heads * model.head_dim > kMaxRowWidth) {
    throw InputError("model.heads (", model.heads, ") x model.head_dim (", model.head_dim,
                     ") is over ", with_commas(kMaxRowWidth), "; lower one of them");
  }
  if (model.heads % model.kv_heads != 0) {
    throw InputError("model.heads (", model.heads, ") is not a multiple of model.kv_heads (",
                     model.kv_heads, "); change one of them");
  }
  if (model.pad_token && *model.pad_token >= model.vocab) {
    throw InputError("model.pad_token is ", *model.pad_token, ", outside model.vocab (",
                     model.vocab, "); lower it");
  }
}

// Why a family may lack each of the keys that only some have.
std::vector<std::pair<const char*, const char*>> optional_keys(Family family) {
  const char* const one_rope = family->traits.learns_positions ? " learns its positions"
                                                               : " has one RoPE for all its layers";
  const auto of_experts = [&](const char* reason) {
    return family->is_moe() ? reason : " has no experts";
  };
  const char* const no_latent = " has no latent attention";
  const char* const no_deltanet = " has no Gated DeltaNet";
  return {{"rope_theta", one_rope},
          {"rope_scaling", one_rope},
          {"local_rope_theta", one_rope},
          {"local_rope_scaling", one_rope},
          {"nope_layers", one_rope},
          {"partial_rotary_factor", " has no partial RoPE"},
          {"sliding_window", " has no sliding window"},
          {"sliding_layers", " has all its layers alike"},
          {"query_pre_attn_scalar", " scales its scores by head_dim"},
          {"attention_soft_cap", " does not cap its scores"},
          {"logit_soft_cap", " does not cap its logits"},
          {"qk_norm", " has no choice of a QK norm"},
          {"kv_lora_rank", no_latent},
          {"q_lora_rank", no_latent},
          {"rope_head_dim", no_latent},
          {"value_head_dim", no_latent},
          {"rope_interleave", no_latent},
          {"mscale_all_dim", no_latent},
          {"linear_layers", no_deltanet},
          {"linear_key_heads", no_deltanet},
          {"linear_value_heads", no_deltanet},
          {"linear_key_dim", no_deltanet},
          {"linear_value_dim", no_deltanet},
          {"linear_conv_size", no_deltanet},
          {"pad_token", " trains every token's row"},
          {"attention_bias", " has fixed biases"},
          {"mlp_bias", " has fixed biases"},
          {"normalize_routing", of_experts(" always normalizes")},
          {"dense_layers", of_experts(" has experts in every block")},
          {"dense_ffn", of_experts(" has experts in every block")},
          {"shared_experts", of_experts(" has no ungated shared experts")},
          {"shared_ffn", of_experts(" has no gated shared expert")},
          {"expert_groups", of_experts(" chooses among all its experts")},
          {"groups_per_token", of_experts(" chooses among all its experts")},
          {"routing_scale", of_experts(" does not scale its routing weights")},
          {"routing_bias_rate", of_experts(" has no routing bias")},
          {"swiglu_alpha", of_experts(" has a plain SwiGLU")},
          {"swiglu_limit", of_experts(" has a plain SwiGLU")}};
}

void check_family_keys(const ModelConfig& model) {
  const Json section = config_json({.model = model}).at("model");
  for (const auto& [key, reason] : optional_keys(model.family)) {
    if (model.family->has_key(key) || section.at(key).empty()) continue;
    throw InputError("model.", key, " is ", brief_text(section.at(key)), ", but model.family ",
                     json_text(section.at("family")), reason, "; remove the key, which is for ",
                     join(family_names(key), ", "));
  }
}

void check_blocks(const char* key, const std::vector<int64_t>& blocks, int64_t layers) {
  if (blocks.empty() || blocks.back() < layers) return;
  throw InputError(key, " has block ", blocks.back(), ", but model.layers is ", layers,
                   ", and they count from 0; remove it");
}

void check_experts(const ModelConfig& model) {
  const std::string& family = model.family.name();
  if (!model.family->is_moe()) {
    if (model.experts == 0) return;
    throw InputError("model.experts is ", model.experts, ", but model.family ", family,
                     " has none; set model.family to one of ", join(family_names("experts"), ", "));
  }
  if (model.experts == 0)
    throw InputError("model.family ", family, " is an MoE; set model.experts, such as 8");
  if (model.experts_per_token > model.experts) {
    throw InputError("model.experts_per_token (", model.experts_per_token,
                     ") is above model.experts (", model.experts, "); lower it");
  }
  if (model.layers * model.experts > kMaxExperts) {
    throw InputError("model.layers (", model.layers, ") x model.experts (", model.experts,
                     ") is over ", with_commas(kMaxExperts), "; lower one of them");
  }
  check_blocks("model.dense_layers", model.dense_layers, model.layers);
  if (std::ssize(model.dense_layers) == model.layers) {
    throw InputError(
        "model.dense_layers has every block, which leaves no experts; remove one, "
        "or use a dense family");
  }
}

void check_groups(const Routing& routing) {
  if (routing.top_groups > routing.groups) {
    throw InputError("model.groups_per_token (", routing.top_groups,
                     ") is above model.expert_groups (", routing.groups, "); lower it");
  }
  if (routing.groups == 1) return;
  if (routing.experts % routing.groups != 0 || routing.experts < 2 * routing.groups) {
    throw InputError("model.expert_groups (", routing.groups, ") does not cut model.experts (",
                     routing.experts, ") into equal groups of two or more; change one of them");
  }
  if (const int64_t eligible = routing.experts / routing.groups * routing.top_groups;
      routing.top_k > eligible) {
    throw InputError("model.experts_per_token is ", routing.top_k, ", but model.groups_per_token (",
                     routing.top_groups, ") leaves only ", eligible,
                     " experts; change one of them");
  }
}

void check_row_width(const char* what, int64_t width) {
  if (width <= kMaxRowWidth) return;
  throw InputError(what, " make a width of ", with_commas(width), ", which is over ",
                   with_commas(kMaxRowWidth), "; lower one of them");
}

void check_latent_attention(const Architecture& model) {
  if (!model.latent) return;
  if (model.kv_heads != model.heads) {
    throw InputError("model.kv_heads is ", model.kv_heads,
                     ", but latent attention has a key for each of model.heads (", model.heads,
                     "); set model.kv_heads=null");
  }
  if (model.latent->rope_size % 2 != 0) {
    throw InputError("model.rope_head_dim is ", model.latent->rope_size,
                     ", but rotary positions pair up channels; set an even one");
  }
  check_row_width("model.heads, model.rope_head_dim and model.value_head_dim",
                  model.heads * model.attention_heads().widest());
}

void check_deltanet(const Architecture& model) {
  check_blocks("model.linear_layers", model.linear_layers, model.layers);
  if (model.linear_layers.empty()) return;
  const DeltaHeads heads = model.deltanet.heads;
  if (heads.values % heads.keys != 0) {
    throw InputError("model.linear_value_heads (", heads.values,
                     ") is not a multiple of model.linear_key_heads (", heads.keys,
                     "); change one of them");
  }
  if (std::max(heads.key_size, heads.value_size) > kMaxDeltaHeadSize) {
    throw InputError("Gated DeltaNet's heads have at most ", with_commas(kMaxDeltaHeadSize),
                     " channels; set model.linear_key_dim and model.linear_value_dim");
  }
  check_row_width("model.linear_value_heads and the other linear_ keys", heads.qkv_width());
}

// `prefix` makes the keys' names, as "model.local_".
void check_rope(const Rope& rope, int64_t head_dim, const char* prefix) {
  const int64_t rotated = rope.rotated(head_dim);
  if (head_dim % 2 != 0) {
    throw InputError("model.head_dim is ", head_dim,
                     ", but rotary positions pair up channels; set an even one");
  }
  if (rotated == 0 || rotated % 2 != 0) {
    throw InputError(
        "model.partial_rotary_factor (", rope.fraction, ") turns ", rotated,
        " of model.head_dim's ", head_dim,
        " channels, but rotary positions pair them up; choose a factor that turns an even number");
  }
  const RopeScaling scaling = rope.scaling.value_or(RopeScaling());
  if (scaling.high_freq_factor <= scaling.low_freq_factor) {
    throw InputError(prefix, "rope_scaling: high_freq_factor (", scaling.high_freq_factor,
                     ") must be above low_freq_factor (", scaling.low_freq_factor, ")");
  }
  if (scaling.type == RopeType::yarn && rope.theta <= 1)
    throw InputError(prefix, "rope_theta is ", rope.theta, ", but yarn needs one above 1");
  if (scaling.type != RopeType::longrope) return;
  if (std::ssize(scaling.short_factor) != rotated / 2 ||
      std::ssize(scaling.long_factor) != rotated / 2) {
    throw InputError(prefix, "rope_scaling: short_factor has ", scaling.short_factor.size(),
                     " numbers and long_factor ", scaling.long_factor.size(), ", but each needs ",
                     rotated / 2, ": one for each pair of channels that turns");
  }
  if (scaling.original_positions < 2)
    throw InputError(prefix, "rope_scaling: longrope needs an original context of 2 or more");
}

void check_positions(const ModelConfig& given, const Architecture& model) {
  if (model.rope) check_rope(*model.rope, model.rotary_size(), "model.");
  if (model.local_rope) check_rope(*model.local_rope, model.rotary_size(), "model.local_");
  if (given.local_rope_scaling && given.local_rope_scaling->type == RopeType::longrope)
    throw InputError("model.local_rope_scaling cannot be longrope, which is for whole contexts");
  check_blocks("model.nope_layers", model.nope_layers, model.layers);
  if (model.rope || model.sequence_length <= model.positions) return;
  throw InputError("data.sequence_length is ", model.sequence_length,
                   ", but the model learns only ", counted(model.positions, "position"),
                   " (model.positions); lower it");
}

void check_window(const ModelConfig& given, const Architecture& model) {
  check_blocks("model.sliding_layers", model.sliding_layers, model.layers);
  if (model.sliding_window > 0 || given.sliding_window || !given.sliding_layers) return;
  throw InputError("model.sliding_layers is set, but there is no window; set model.sliding_window");
}

// The lists of blocks stay null, so that they follow model.layers.
void resolve_optional_keys(ModelConfig& model, const Architecture& shape) {
  const auto resolve = [&](const char* key, auto& field, const auto& value) {
    if (!field && model.family->has_key(key)) field = value;
  };
  const FamilyDefaults& usual = model.family->defaults;
  resolve("rope_theta", model.rope_theta, usual.rope_theta);
  resolve("local_rope_theta", model.local_rope_theta, usual.local_rope_theta);
  resolve("partial_rotary_factor", model.partial_rotary_factor, usual.partial_rotary_factor);
  resolve("sliding_window", model.sliding_window, shape.sliding_window);
  resolve("query_pre_attn_scalar", model.query_pre_attn_scalar, shape.head_dim);
  resolve("attention_soft_cap", model.attention_soft_cap, shape.attention_soft_cap);
  resolve("logit_soft_cap", model.logit_soft_cap, shape.logit_soft_cap);
  resolve("attention_bias", model.attention_bias, usual.attention_bias);
  resolve("mlp_bias", model.mlp_bias, shape.mlp_bias);
  resolve("swiglu_alpha", model.swiglu_alpha, usual.swiglu_alpha);
  resolve("swiglu_limit", model.swiglu_limit, usual.swiglu_limit);
  resolve("qk_norm", model.qk_norm, false);
  if (const std::optional<LatentShape>& latent = shape.latent) {
    resolve("kv_lora_rank", model.kv_lora_rank, latent->kv_rank);
    resolve("q_lora_rank", model.q_lora_rank, latent->q_rank);
    resolve("rope_head_dim", model.rope_head_dim, latent->rope_size);
    resolve("value_head_dim", model.value_head_dim, latent->value_size);
    resolve("rope_interleave", model.rope_interleave, latent->interleaves);
    resolve("mscale_all_dim", model.mscale_all_dim, 0.0);
  }
  const auto [heads, taps] = shape.deltanet;
  resolve("linear_key_heads", model.linear_key_heads, heads.keys);
  resolve("linear_value_heads", model.linear_value_heads, heads.values);
  resolve("linear_key_dim", model.linear_key_dim, heads.key_size);
  resolve("linear_value_dim", model.linear_value_dim, heads.value_size);
  resolve("linear_conv_size", model.linear_conv_size, taps);
  resolve("shared_experts", model.shared_experts, 1);
  resolve("shared_ffn", model.shared_ffn, shape.shared_ffn);
  resolve("expert_groups", model.expert_groups, shape.routing.groups);
  resolve("groups_per_token", model.groups_per_token, shape.routing.top_groups);
  resolve("routing_scale", model.routing_scale, shape.routing.scale);
  resolve("routing_bias_rate", model.routing_bias_rate, shape.routing.bias_rate);
  model.balance_loss = model.balance_loss.value_or(usual.balance_loss);
  // With top-1 routing, the default depends on where the weights come from.
  if (model.experts_per_token > 1)
    resolve("normalize_routing", model.normalize_routing, shape.routing.normalizes);
  if (!model.dense_layers.empty()) model.dense_ffn = shape.dense_ffn;
}

}  // namespace

void resolve_model(ModelConfig& model, int64_t sequence_length) {
  const Architecture shape(model, sequence_length);
  check_sizes(model, shape);
  check_family_keys(model);
  check_experts(model);
  check_groups(shape.routing);
  check_row_width("model.shared_experts and model.ffn", shape.shared_ffn);
  check_latent_attention(shape);
  check_deltanet(shape);
  check_positions(model, shape);
  check_window(model, shape);
  check_tuning(shape);
  model.kv_heads = shape.kv_heads;
  model.head_dim = shape.head_dim;
  model.ffn = shape.ffn;
  model.tie_embeddings = shape.tied;
  model.norm_eps = shape.norm_eps;
  model.positions = std::max(shape.positions, sequence_length);
  resolve_optional_keys(model, shape);
}

}  // namespace braid
