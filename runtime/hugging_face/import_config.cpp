#include <algorithm>
#include <set>

#include "runtime/config/keys.h"
#include "runtime/config/value_types.h"
#include "runtime/hugging_face/hub.h"
#include "runtime/hugging_face/key_mappings.h"
#include "runtime/hugging_face/model_config.h"
#include "utils/files.h"
#include "utils/input_file.h"

namespace braid {
namespace {

constexpr int64_t kLargestModelConfig = 1 << 20;
constexpr double kMaxListedLayers = 1 << 16;  // more than model.layers admits
constexpr const char* kAttentionDropout = "dropout inside attention";
constexpr const char* kOriginalPositions = "original_max_position_embeddings";

// transformers asks whether a value is true in Python's sense.
bool is_truthy(const Json& value) { return !value.empty() && value != false && value != 0; }

class ConfigImporter {
 public:
  ConfigImporter(Json json, const std::string& file) : result_{file}, json_(std::move(json)) {}

  ImportedConfig run() {
    const Family family = read_family();
    accept("quantization_config", {nullptr}, "Give the model's unquantized weights");
    accept("is_causal", {true, nullptr});
    for (const KeyMapping& key : key_mappings_of(family))
      set(key.ours, key.theirs, json_.value(key.theirs, key.default_value));
    read_end_of_text();
    if (family == Family::gpt2) {
      read_gpt2();
    } else {
      accept("hidden_act", {"silu", "swish"});
      if (family != Family::llama) refuse_sliding_windows(family);
      read_rope();
      read_pad_token();
      drop_noise("attention_dropout", 0, kAttentionDropout);
    }
    if (family == Family::mixtral) drop_noise("router_jitter_noise", 0, "noise in its routers");
    if (is_moe(family)) read_expert_count();
    if (family == Family::qwen3_moe) read_dense_layers();
    reset_other_families_keys();
    return result_;
  }

 private:
  ImportedKey& entry(const std::string& ours, const Json& if_new = {}) {
    const std::string name = "model." + ours;
    const auto known = std::ranges::find(result_.keys, name, &ImportedKey::name);
    if (known != result_.keys.end()) return *known;
    return result_.keys.emplace_back(ImportedKey{name, ours, if_new});
  }

  void set(const std::string& ours, const std::string& theirs, const Json& value) {
    entry(ours).alias = theirs;
    entry(ours).value = value;
  }

  // So that no key survives from a model that this one replaces.
  void reset_other_families_keys() {
    const Json default_value = config_json({}).at("model");
    for (const char* key : {"kv_heads", "head_dim", "rope_theta", "rope_scaling", "attention_bias",
                            "mlp_bias", "pad_token", "experts", "experts_per_token", "balance_loss",
                            "normalize_routing", "dense_layers", "dense_ffn"}) {
      entry(key, default_value.at(key));
    }
  }

  [[noreturn]] void refuse(const std::string& key, const Json& value,
                           const std::string& why) const {
    throw InputError(result_.file, ": ", key, " is ", brief_text(value), ", but ", why);
  }

  // Refuses a value outside `known`, whose first item is transformers' default.
  void accept(const std::string& key, const std::vector<Json>& known,
              const std::string& remedy = "") const {
    const Json value = json_.value(key, known.front());
    if (std::ranges::count(known, value) > 0) return;
    refuse(key, value,
           concat("Braid computes only with ", json_text(known.front()), remedy.empty() ? "" : ". ",
                  remedy));
  }

  double number(const std::string& key, const Json& value) const {
    if (!value.is_number()) refuse(key, value, "must be a number");
    return value.get<double>();
  }

  Family read_family() {
    if (!json_.is_object() || !json_.contains("model_type")) {
      throw InputError(result_.file,
                       " has no model_type, so it is not a Hugging Face model's config",
                       json_.contains("train") ? ". To start from a run, set checkpoint.from" : "");
    }
    const std::vector<std::string> types = family_names();
    const Json& type = json_.at("model_type");
    const auto found = std::ranges::find(types, type.is_string() ? type.get<std::string>() : "");
    if (found == types.end()) refuse("model_type", type, "Braid has only " + join(types, ", "));
    set("family", "model_type", type);
    return static_cast<Family>(found - types.begin());
  }

  void read_gpt2() {
    for (const auto& [ours, theirs] : {std::pair{"hidden", "hidden_size"},
                                       {"positions", "max_position_embeddings"},
                                       {"heads", "num_attention_heads"},
                                       {"layers", "num_hidden_layers"}}) {
      if (json_.contains(theirs)) set(ours, theirs, json_.at(theirs));
    }
    accept("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    accept("scale_attn_weights", {true});
    accept("scale_attn_by_inverse_layer_idx", {false});
    accept("add_cross_attention", {false});
    drop_noise("attn_pdrop", 0.1, kAttentionDropout);
    ImportedKey& dropout = entry("dropout");
    if (const Json rate = json_.value("embd_pdrop", Json(0.1)); rate != dropout.value) {
      dropout.ambiguity = concat("embd_pdrop is ", json_text(rate), " and resid_pdrop is ",
                                 json_text(dropout.value), ", but Braid has one rate for both");
    }
  }

  void drop_noise(const std::string& key, const Json& default_value, const char* lacking) {
    const Json rate = json_.value(key, default_value);
    if (!is_truthy(rate)) return;
    result_.notices.push_back(concat(key, " (", json_text(rate), ") of ", result_.file,
                                     " is turned off: Braid has no ", lacking));
  }

  void refuse_sliding_windows(Family family) {
    const std::string why = "Braid has no sliding windows: each token sees all those before it";
    if (family == Family::mixtral) {
      const Json window = json_.value("sliding_window", Json());
      if (!window.is_null()) refuse("sliding_window", window, why);
      return;
    }
    const Json types = json_.value("layer_types", Json());
    for (const Json& type : types) {
      if (type != "full_attention") refuse("an item of layer_types", type, why);
    }
    const bool has_window = is_truthy(json_.value("use_sliding_window", Json())) &&
                            !json_.value("sliding_window", Json(4096)).is_null();
    const bool reaches_a_layer =
        family == Family::qwen3_moe ||
        (types.is_null() && json_.value("max_window_layers", Json(28)) < entry("layers").value);
    if (has_window && reaches_a_layer) refuse("use_sliding_window", true, why);
  }

  // transformers takes either name.
  void read_expert_count() {
    for (const char* key : {"num_experts", "num_local_experts"}) {
      if (json_.contains(key)) set("experts", key, json_.at(key));
    }
  }

  // Only the last of every decoder_sparse_step layers has experts, and only if it is not listed.
  void read_dense_layers() {
    const Json listed = entry("dense_layers").value;
    if (!listed.is_array() && !listed.is_null())
      refuse("mlp_only_layers", listed, "must be a list");
    const Json step = json_.value("decoder_sparse_step", Json(1U));
    if (!step.is_number_unsigned() || step == 0)
      refuse("decoder_sparse_step", step, "must be a positive integer");
    const double layers = number("num_hidden_layers", entry("layers").value);
    const auto count = static_cast<uint64_t>(std::clamp(layers, 0.0, kMaxListedLayers));
    const std::set<Json> named(listed.begin(), listed.end());
    Json dense = Json::array();
    for (uint64_t i = 0; i < count; ++i) {
      if ((i + 1) % step.get<uint64_t>() != 0 || named.contains(i)) dense.push_back(i);
    }
    entry("dense_layers").value = dense;
  }

  // In a list, the first id ends a text, and the others end turns.
  void read_end_of_text() {
    const Json given = json_.value("eos_token_id", Json());
    const Json token = given.is_array() && !given.empty() ? given.front() : given;
    const bool fits = token.is_number_unsigned() && token < entry("vocab").value;
    set("end_of_text", "eos_token_id", fits ? token : Json());
  }

  // A negative id counts from the end of the vocabulary.
  void read_pad_token() {
    const Json vocab = entry("vocab").value;
    Json& token = entry("pad_token").value;
    if (token.is_number_integer() && token < 0 && vocab.is_number_unsigned())
      token = token.get<double>() + vocab.get<double>();
  }

  void read_rope() {
    const bool is_old = is_truthy(json_.value("rope_scaling", Json()));
    const std::string key = is_old ? "rope_scaling" : "rope_parameters";
    Json rope = json_.value(key, Json());
    if (rope.is_null()) rope = Json::object();
    const auto is_nested = [](const Json& item) { return item.is_object(); };
    if (!rope.is_object() || std::any_of(rope.begin(), rope.end(), is_nested))
      refuse(key, rope, "must be one object, for all the layers");
    const auto inner_or_outer = [&](const char* name, const Json& default_value) {
      return rope.value(name, json_.value(name, default_value));
    };
    set("rope_theta", "rope_theta", inner_or_outer("rope_theta", nullptr));
    const Json type = rope.value("rope_type", rope.value("type", Json("default")));
    if (type == "default") return;
    const value_types::Choice<RopeType> types{rope_type_names()};
    const std::optional<RopeType> known = types.read(type);
    if (!known)
      refuse(key + ".rope_type", type, "Braid has only default, " + join(types.names, ", "));
    if (const Json part = inner_or_outer("partial_rotary_factor", 1);
        part != 1 && !part.is_null()) {
      refuse("partial_rotary_factor", part, "Braid rotates all of a head's channels");
    }
    rope["rope_type"] = type;
    rope[kOriginalPositions] =
        json_.value(kOriginalPositions, rope.value(kOriginalPositions, entry("positions").value));
    if (type == "yarn") complete_yarn(rope);
    set("rope_scaling", key, known_scaling_keys(rope, *known));
  }

  void complete_yarn(Json& rope) {
    if (rope["factor"].is_null()) {
      rope["factor"] = number("max_position_embeddings", entry("positions").value) /
                       number(kOriginalPositions, rope.at(kOriginalPositions));
    }
    const auto amplitude = [&](const char* weight) {
      return yarn_mscale(number("factor", rope.at("factor")), number(weight, rope.at(weight)));
    };
    const bool weighted = is_truthy(rope["mscale"]) && is_truthy(rope["mscale_all_dim"]);
    if (weighted && rope["attention_factor"].is_null())
      rope["attention_factor"] = amplitude("mscale") / amplitude("mscale_all_dim");
  }

  // transformers ignores any other keys.
  static Json known_scaling_keys(const Json& rope, RopeType type) {
    RopeScaling scaling{type};
    Json known;
    for (const Key& key : rope_scaling_keys(scaling)) {
      if (!rope.value(key.name, Json()).is_null()) known[key.name] = rope.at(key.name);
    }
    return known;
  }

  ImportedConfig result_;
  Json json_;
};

}  // namespace

ImportedConfig import_config(const std::filesystem::path& place, std::string_view role) {
  std::error_code error;
  if (!std::filesystem::exists(place, error)) {
    throw InputError(role, ": there is no '", place.string(), "'", relative_paths_hint(),
                     hub_name_hint(place));
  }
  if (is_directory(place / "snapshots", error)) {
    throw InputError(role, ": '", place.string(),
                     "' is a model's place in the Hub's cache; give a folder in its snapshots/");
  }
  const bool is_folder = is_directory(place, error);
  if (!is_folder && role == "model.pretrained")
    throw InputError(role, ": '", place.string(), "' is a file; give the model's folder");
  const std::filesystem::path file = is_folder ? place / kModelConfigName : place;
  return import_config_json(parse_json(InputFile(file).text(kLargestModelConfig), file), file);
}

ImportedConfig import_config_json(const Json& config, const std::string& file) {
  return ConfigImporter(config, file).run();
}

}  // namespace braid
