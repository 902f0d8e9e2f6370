#include "runtime/model/families/family_spec.h"

namespace braid {
namespace {

constexpr const char* kDenseCount = "first_k_dense_replace";
constexpr const char* kMscale = "mscale_all_dim";

// transformers counts the leading dense layers, and Braid lists them.
void read_deepseek_moe(HubConfig& config) {
  const double count = config.number(kDenseCount, config.value(kDenseCount));
  Json dense = config.by_layer([](int64_t layer) { return layer; });
  while (!dense.empty() && dense.back() >= count) dense.erase(dense.size() - 1);
  config.json[kDenseCount] = dense;
  config.json["norm_topk_prob"] = HubConfig::is_truthy(config.value("norm_topk_prob"));
}

// Other dense layers stay a list, for export_error.
void write_deepseek_moe(Json& config) {
  Json& dense = config.at(kDenseCount);
  if (dense.empty() || dense.back() == dense.size() - 1) dense = dense.size();
  if (config.at("intermediate_size").is_null())
    config["intermediate_size"] = Json(config.at("moe_intermediate_size"));
}

void read_latent_attention(HubConfig& config) {
  if (config.value("q_lora_rank").is_null()) config.json["q_lora_rank"] = 0;
  config.json["rope_interleave"] = HubConfig::is_truthy(config.value("rope_interleave"));
  const bool is_old = HubConfig::is_truthy(config.value("rope_scaling"));
  const Json rope = config.value(is_old ? "rope_scaling" : "rope_parameters");
  const bool is_scaled =
      rope.is_object() && rope.value("rope_type", rope.value("type", Json("default"))) != "default";
  config.json[kMscale] = is_scaled ? rope.value(kMscale, Json()) : Json();
}

void write_latent_attention(Json& config) {
  if (config.at("q_lora_rank") == 0) config["q_lora_rank"] = nullptr;
  config["num_key_value_heads"] = Json(config.at("num_attention_heads"));
  config["head_dim"] = Json(config.at("qk_rope_head_dim"));
  const Json mscale = config.at(kMscale);
  config.erase(kMscale);
  if (mscale == 0 || config.at("rope_scaling").is_null()) return;
  for (const char* key : {"rope_scaling", "rope_parameters"}) config.at(key)[kMscale] = mscale;
}

}  // namespace

// DeepSeek-V3's mixture, with the attention of decoder_family().
FamilySpec deepseek_moe_family(std::string name, std::string class_name) {
  FamilySpec family = decoder_family(std::move(name), std::move(class_name));
  family.traits.sigmoid_routing = true;
  family.defaults.balance_loss = 0;
  family.map_keys({{"moe_intermediate_size", "ffn", 2048},
                   {"intermediate_size", "dense_ffn", 18432},
                   {"attention_bias", "attention_bias", false},
                   {"n_routed_experts", "experts", 256},
                   {.theirs = "num_local_experts", .ours = "experts", .is_alias = true},
                   {"num_experts_per_tok", "experts_per_token", 8},
                   {"n_shared_experts", "shared_experts", 1},
                   {"n_group", "expert_groups", 8},
                   {"topk_group", "groups_per_token", 4},
                   {"routed_scaling_factor", "routing_scale", 2.5},
                   {"norm_topk_prob", "normalize_routing", true},
                   {kDenseCount, "dense_layers", 3}});
  family.fixed_keys.insert(
      family.fixed_keys.end(),
      {{"scoring_func", {"sigmoid"}}, {"topk_method", {"noaux_tc"}}, {"moe_layer_freq", {1}}});
  family.normalize = read_deepseek_moe;
  family.complete = write_deepseek_moe;
  family.export_error = [](const Json& config) -> std::optional<std::string> {
    if (config.at(kDenseCount).is_number()) return {};
    return "has no model.dense_layers but the first ones";
  };
  family.modules["mlp.routing_bias"] = {
      {"", "mlp.gate.e_score_correction_bias", /*is_tensor=*/true}};
  family.modules["mlp.shared.up"] = {{"mlp.shared.gate", "mlp.shared_experts.gate_proj"},
                                     {"", "mlp.shared_experts.up_proj"}};
  family.modules["mlp.shared.down"] = {{"", "mlp.shared_experts.down_proj"}};
  family.mtp_module = "model.layers.*";
  return family;
}

FamilySpec deepseek_v3_family() {
  FamilySpec family = deepseek_moe_family("deepseek_v3", "DeepseekV3ForCausalLM");
  family.defaults.routing_scale = 2.5;
  family.unmap_key("head_dim");  // transformers derives it
  family.unmap_key("num_key_value_heads");
  family.map_keys({{"vocab_size", "vocab", 129280},
                   {"hidden_size", "hidden", 7168},
                   {"num_hidden_layers", "layers", 61},
                   {"num_attention_heads", "heads", 128},
                   {"max_position_embeddings", "positions", 4096},
                   {"q_lora_rank", "q_lora_rank", 1536},
                   {"kv_lora_rank", "kv_lora_rank", 512},
                   {"qk_nope_head_dim", "head_dim", 128},
                   {"qk_rope_head_dim", "rope_head_dim", 64},
                   {"v_head_dim", "value_head_dim", 128},
                   {"rope_interleave", "rope_interleave", true},
                   {kMscale, kMscale, nullptr}});
  family.normalize = [](HubConfig& config) {
    read_deepseek_moe(config);
    read_latent_attention(config);
  };
  family.complete = [](Json& config) {
    write_deepseek_moe(config);
    write_latent_attention(config);
  };
  for (const auto& [ours, theirs] : {std::pair{"q", "q_proj"},
                                     {"q_down", "q_a_proj"},
                                     {"q_latent_norm", "q_a_layernorm"},
                                     {"q_up", "q_b_proj"},
                                     {"kv_down", "kv_a_proj_with_mqa"},
                                     {"kv_latent_norm", "kv_a_layernorm"},
                                     {"kv_up", "kv_b_proj"}})
    family.modules[std::string("attention.") + ours] = {{"", std::string("self_attn.") + theirs}};
  return family;
}

}  // namespace braid
