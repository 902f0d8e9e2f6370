#include "runtime/model/families/family_spec.h"

#include <algorithm>

#include "utils/error.h"

namespace braid {
namespace {

constexpr int64_t kMaxListedLayers = 1 << 16;  // more than model.layers admits

ModuleTable decoder_modules() {
  return {{"embedding.tokens", {{"", "model.embed_tokens"}}},
          {"head.norm", {{"", "model.norm"}}},
          {"head.output", {{"", "lm_head"}}},
          {"attention.norm", {{"", "input_layernorm"}}},
          {"attention.qkv",
           {{"attention.q", "self_attn.q_proj"},
            {"attention.k", "self_attn.k_proj"},
            {"attention.v", "self_attn.v_proj"}}},
          {"attention.query_norm", {{"", "self_attn.q_norm"}}},
          {"attention.key_norm", {{"", "self_attn.k_norm"}}},
          {"attention.output", {{"", "self_attn.o_proj"}}},
          {"attention.post_norm", {{"", "post_attention_layernorm"}}},
          {"mlp.norm", {{"", "post_attention_layernorm"}}},
          {"mlp.up", {{"mlp.gate", "mlp.gate_proj"}, {"", "mlp.up_proj"}}},
          {"mlp.down", {{"", "mlp.down_proj"}}},
          {"mlp.post_norm", {{"", "post_feedforward_layernorm"}}},
          {"mlp.router", {{"", "mlp.gate"}}},
          {"mlp.experts.up",
           {{"mlp.experts.gate", "mlp.experts.*.gate_proj"}, {"", "mlp.experts.*.up_proj"}}},
          {"mlp.experts.down", {{"", "mlp.experts.*.down_proj"}}}};
}

}  // namespace

bool HubConfig::is_from_transformers_4() const {
  const Json version = value("transformers_version");
  return version.is_string() && version.get<std::string>().starts_with("4.");
}

double HubConfig::number(const std::string& key, const Json& value) const {
  if (!value.is_number()) refuse(key, value, "must be a number");
  return value.get<double>();
}

int64_t HubConfig::positive_integer(const std::string& key, int64_t if_absent) const {
  const Json given = value(key, if_absent);
  if (!given.is_number_integer() || given.get<int64_t>() < 1)
    refuse(key, given, "must be a positive integer");
  return given;
}

Json HubConfig::by_layer(const std::function<Json(int64_t)>& item) const {
  const double layers = number("num_hidden_layers", value("num_hidden_layers"));
  Json items = Json::array();
  for (int64_t i = 0; i < kMaxListedLayers && static_cast<double>(i) < layers; ++i)
    items.push_back(item(i));
  return items;
}

void HubConfig::default_layer_types(const std::function<bool(int64_t layer)>& slides) {
  if (!value("layer_types").is_null()) return;
  json["layer_types"] = by_layer(
      [&](int64_t layer) { return slides(layer) ? "sliding_attention" : "full_attention"; });
}

void HubConfig::refuse(const std::string& key, const Json& value, const std::string& why) const {
  throw InputError(file, ": ", key, " is ", brief_text(value), ", but ", why);
}

bool FamilySpec::has_key(std::string_view ours) const {
  if (ours == "rope_theta" || ours == "rope_scaling") return !traits.learns_positions;
  if (ours.starts_with("local_rope_")) return defaults.local_rope_theta.has_value();
  if (ours == "sliding_window") return sliding_layers != SlidingLayers::none;
  if (ours == "sliding_layers") return sliding_layers == SlidingLayers::chosen;
  if (ours == "linear_layers") return has_key("linear_key_heads");
  if (ours == "routing_bias_rate") return modules.contains("mlp.routing_bias");
  if (ours == "nope_layers") return defaults.nope_period > 0;
  return std::ranges::count(keys, ours, &KeyMapping::ours) > 0;
}

void FamilySpec::map_keys(const std::vector<KeyMapping>& more) {
  for (const KeyMapping& key : more) {
    const auto known = std::ranges::find(keys, key.theirs, &KeyMapping::theirs);
    (known != keys.end() ? *known : keys.emplace_back()) = key;
  }
}

void FamilySpec::unmap_key(std::string_view theirs) {
  std::erase_if(keys, [&](const KeyMapping& key) { return key.theirs == theirs; });
}

FamilySpec decoder_family(std::string name, std::string class_name) {
  return {.name = std::move(name),
          .class_name = std::move(class_name),
          .keys = {{"vocab_size", "vocab", 32000},
                   {"hidden_size", "hidden", 4096},
                   {"num_hidden_layers", "layers", 32},
                   {"num_attention_heads", "heads", 32},
                   {"head_dim", "head_dim", nullptr},
                   {"rms_norm_eps", "norm_eps", 1e-6},
                   {"initializer_range", "init_std", 0.02},
                   {"tie_word_embeddings", "tie_embeddings", false},
                   {"pad_token_id", "pad_token", nullptr},
                   {"intermediate_size", "ffn", 11008},
                   {"num_key_value_heads", "kv_heads", nullptr},
                   {"max_position_embeddings", "positions", 2048}},
          .fixed_keys = {{"hidden_act", {"silu", "swish"}}},
          .noise_keys = {{"attention_dropout", 0, "dropout inside attention"}},
          .modules = decoder_modules()};
}

std::optional<std::string> needs_whole_heads(const Json& config) {
  const auto heads = config.at("num_attention_heads").get<int64_t>();
  if (config.at("hidden_size").get<int64_t>() % heads == 0) return {};
  return "needs a model.hidden that is a multiple of model.heads";
}

}  // namespace braid
