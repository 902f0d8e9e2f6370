#include "runtime/sources/export_config.h"

#include "runtime/config/keys.h"
#include "runtime/model/families/family_spec.h"
#include "runtime/sources/load_config.h"
#include "utils/error.h"

namespace braid {
namespace {

// Transformers 4's keys, and 5's.
Json rope_keys(Family family, const Json& section) {
  const auto scaling = [&](const std::string& prefix) {
    Json given;
    if (section.at(prefix + "rope_scaling") == Json{{"rope_type", "linear"}, {"factor", 1}})
      return given;
    for (const auto& [name, value] : section.at(prefix + "rope_scaling").items()) {
      if (!value.is_null()) given[name] = value;
    }
    return given;
  };
  const auto parameters = [&](const std::string& prefix) {
    Json all = scaling(prefix).is_null() ? Json{{"rope_type", "default"}} : scaling(prefix);
    all["rope_theta"] = section.at(prefix + "rope_theta");
    return all;
  };
  Json keys{{"rope_parameters", parameters("")},
            {"rope_theta", section.at("rope_theta")},
            {"rope_scaling", scaling("")}};
  if (const char* const key = "partial_rotary_factor"; family->has_key(key))
    keys["rope_parameters"][key] = section.at(key);
  if (family->has_key("local_rope_theta")) {
    keys["rope_parameters"] = {{"full_attention", parameters("")},
                               {"sliding_attention", parameters("local_")}};
    keys["rope_local_base_freq"] = section.at("local_rope_theta");
  }
  return keys;
}

Json layer_keys(const ModelConfig& model) {
  const Family family = model.family;
  const Architecture shape(model, 1);
  Json keys = Json::object();
  if (family->has_key("sliding_window")) {
    // The classes that usually mix both kinds of layer need a window even if none slides.
    const Json unused =
        family->defaults.full_attention_period > 0 ? Json(family->defaults.sliding_window) : Json();
    keys["sliding_window"] = shape.sliding_layers.empty() ? unused : Json(shape.sliding_window);
  }
  for (int64_t block = 0; block < shape.layers; ++block) {
    if (family->has_key("sliding_layers"))
      keys["layer_types"].push_back(shape.slides(block) ? "sliding_attention" : "full_attention");
    if (family->has_key("linear_layers"))
      keys["layer_types"].push_back(shape.is_linear(block) ? "linear_attention" : "full_attention");
    if (family->has_key("nope_layers"))
      keys["no_rope_layers"].push_back(shape.attention(block).rope ? 1 : 0);
  }
  return keys;
}

Json own_config(const ModelConfig& model, const std::string& dtype, const SortedJson& origin) {
  const Family family = model.family;
  const Json section = config_json({.model = model}).at("model");
  Json json{{"architectures", {family->class_name}},
            {"model_type", family.name()},
            {"dtype", dtype},
            {"torch_dtype", dtype}};
  for (const KeyMapping& key : family->keys) {
    const bool is_off = key.ours.ends_with("soft_cap") && section.at(key.ours) == 0;
    if (!key.is_alias) json[key.theirs] = is_off ? Json() : section.at(key.ours);
  }
  for (const char* token : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    const SortedJson id = origin.value(token, SortedJson());
    // transformers cannot build an embedding whose pad token is out of range.
    if (json[token].is_null() && (id.is_array() || (id.is_number() && id < model.vocab)))
      json[token] = Json(id);
  }
  if (json["eos_token_id"].is_null()) json["eos_token_id"] = section.at("end_of_text");
  for (const FixedKey& key : family->fixed_keys) json[key.name] = key.values.front();
  for (const NoiseKey& key : family->noise_keys) json[key.name] = 0.0;
  if (family->has_key("rope_theta")) json.update(rope_keys(family, section));
  json.update(layer_keys(model));
  if (family->complete) family->complete(json);
  return json;
}

bool is_same_model(const Json& one, const Json& other) {
  return config_json({.model = hugging_face_model_of(one)}) ==
         config_json({.model = hugging_face_model_of(other)});
}

// What would describe the original folder, and not the export.
void erase_outdated(Json& config) {
  config.erase("auto_map");  // its remote code is not exported
  config.erase("quantization_config");
}

// Keeps each original value that still means the same.
Json merged_config(const Json& own, const SortedJson& origin) {
  Json merged(origin);
  const Json before = own_config(hugging_face_model_of(merged), "", origin);
  if (before.value("num_hidden_layers", 0) != own.value("num_hidden_layers", 0))
    merged.erase("layer_types");
  for (const auto& [key, value] : own.items()) {
    if (!merged.contains(key) || before.value(key, Json()) != value) merged[key] = value;
  }
  merged["architectures"] = own.at("architectures");
  erase_outdated(merged);
  return merged;
}

}  // namespace

std::optional<std::string> export_error(const ModelConfig& model) {
  const Family family = model.family;
  const Architecture shape(model, 1);
  std::optional<std::string> reason;
  if (!family->has_key("kv_heads") && shape.kv_heads != shape.heads) {
    reason = "has no model.kv_heads other than model.heads";
  } else if (!family->has_key("head_dim") && shape.heads * shape.head_dim != shape.hidden) {
    reason = "has no model.head_dim other than model.hidden / model.heads";
  } else if (family->export_error) {
    reason = family->export_error(own_config(model, "", SortedJson::object()));
  }
  return reason ? std::optional(concat("transformers' ", family.name(), ' ', *reason)) : reason;
}

Json export_config(const ModelConfig& model, const std::string& dtype, const SortedJson& origin) {
  Json own = own_config(model, dtype, origin);
  if (Json(origin.value("model_type", SortedJson())) != own.at("model_type")) return own;
  try {
    const Json merged = merged_config(own, origin);
    return is_same_model(merged, own) ? merged : own;
  } catch (const InputError&) {
    return own;  // Braid cannot have trained that model
  }
}

Json export_wrapper_config(const ModelConfig& model, const std::string& dtype,
                           const SortedJson& origin) {
  Json config(origin);
  SortedJson inner = origin.value("text_config", SortedJson());
  inner["model_type"] = model.family.name();
  for (const char* token : {"bos_token_id", "eos_token_id"}) {
    if (origin.contains(token)) inner.emplace(token, origin.at(token));
  }
  Json text = export_config(model, dtype, inner);
  text.erase("architectures");
  for (const char* key : {"tie_word_embeddings", "dtype", "torch_dtype"})
    config[key] = text.at(key);
  config["text_config"] = text;
  erase_outdated(config);
  if (hugging_face_model_of(config).logit_soft_cap == model.logit_soft_cap) return config;
  throw InputError("this model cannot be exported: transformers' ",
                   config.at("model_type").get<std::string>(), " has no model.logit_soft_cap");
}

}  // namespace braid
