#include "runtime/sources/export_config.h"
#include "runtime/config/keys.h"
#include "runtime/hugging_face/key_mappings.h"
#include "runtime/sources/load_config.h"
#include "utils/error.h"

namespace braid {
namespace {

Json rope_keys(const Json& section) {
  Json scaling;
  for (const auto& [name, value] : section.at("rope_scaling").items()) {
    if (!value.is_null()) scaling[name] = value;
  }
  Json parameters = scaling.is_null() ? Json{{"rope_type", "default"}} : scaling;
  parameters["rope_theta"] = section.at("rope_theta");
  return {{"rope_parameters", parameters},
          {"rope_theta", section.at("rope_theta")},
          {"rope_scaling", scaling}};
}

Json own_config(const ModelConfig& model, const std::string& dtype, const SortedJson& origin) {
  const Json section = config_json({.model = model}).at("model");
  Json json{{"architectures", {class_name_of(model.family)}},
            {"model_type", section.at("family")},
            {"dtype", dtype},
            {"torch_dtype", dtype}};
  for (const KeyMapping& key : key_mappings_of(model.family))
    json[key.theirs] = section.at(key.ours);
  for (const char* token : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    const SortedJson id = origin.value(token, SortedJson());
    // transformers cannot build an embedding whose pad token is out of range.
    if (json[token].is_null() && (id.is_array() || (id.is_number() && id < model.vocab)))
      json[token] = Json(id);
  }
  if (json["eos_token_id"].is_null()) json["eos_token_id"] = section.at("end_of_text");
  if (model.family == Family::gpt2) {
    json.update(
        {{"activation_function", "gelu_new"}, {"embd_pdrop", model.dropout}, {"attn_pdrop", 0.0}});
    json["n_ctx"] = section.at("positions");  // llama.cpp's converter reads this one
  } else {
    json["hidden_act"] = "silu";
    json.update(rope_keys(section));
  }
  // Early versions of transformers default Mixtral to a sliding window.
  if (model.family == Family::mixtral) json["sliding_window"] = nullptr;
  if (model.family == Family::qwen3_moe) {
    json["num_local_experts"] = model.experts;
    json["intermediate_size"] = Architecture(model, 1).dense_ffn;  // even if no layer is dense
  }
  return json;
}

// Keeps each original value that still means the same.
Json merged_config(const Json& own, const SortedJson& origin) {
  Json merged(origin);
  const Json before = own_config(hugging_face_model_of(merged), "", origin);
  for (const auto& [key, value] : own.items()) {
    if (!merged.contains(key) || before.value(key, Json()) != value) merged[key] = value;
  }
  merged["architectures"] = own.at("architectures");
  merged.erase("auto_map");  // its remote code is not exported
  if (before.value("num_hidden_layers", 0) != own.value("num_hidden_layers", 0))
    merged.erase("layer_types");
  return merged;
}

}  // namespace

std::optional<std::string> export_error(const ModelConfig& model) {
  const Architecture shape(model, 1);
  if (model.family == Family::gpt2 && shape.kv_heads != shape.heads)
    return "transformers' gpt2 has no model.kv_heads other than model.heads";
  if (model.family == Family::gpt2 && shape.heads * shape.head_dim != shape.hidden)
    return "transformers' gpt2 has no model.head_dim other than model.hidden / model.heads";
  if (model.family == Family::llama && shape.hidden % shape.heads != 0)
    return "transformers' llama needs a model.hidden that is a multiple of model.heads";
  return {};
}

Json export_config(const ModelConfig& model, const std::string& dtype, const SortedJson& origin) {
  Json own = own_config(model, dtype, origin);
  if (Json(origin.value("model_type", SortedJson())) != own.at("model_type")) return own;
  try {
    const Json merged = merged_config(own, origin);
    const auto model_of = [](const Json& config) {
      return config_json({.model = hugging_face_model_of(config)});
    };
    return model_of(merged) == model_of(own) ? merged : own;
  } catch (const InputError&) {
    return own;  // Braid cannot have trained that model
  }
}

}  // namespace braid
