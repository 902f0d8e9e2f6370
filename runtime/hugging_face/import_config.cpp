#include <algorithm>

#include "runtime/config/keys.h"
#include "runtime/hugging_face/block_fp8.h"
#include "runtime/hugging_face/hub.h"
#include "runtime/hugging_face/import_attention.h"
#include "utils/files.h"
#include "utils/input_file.h"

namespace braid {
namespace {

constexpr int64_t kLargestModelConfig = 1 << 20;

bool is_wrapper_type(Family family, const Json& model_type) {
  return family->wrapper && model_type == family->wrapper->model_type;
}

// Versions of one model share a prefix, which counts for more than their endings.
std::string nearest_family(const std::string& type) {
  constexpr int64_t kTellingPrefix = 3;
  return std::ranges::min(family_names(), {}, [&](const std::string& name) {
    const auto shared = std::ranges::mismatch(name, type).in1 - name.begin();
    return std::pair(shared >= kTellingPrefix ? -shared : 0, edit_distance(name, type));
  });
}

Family family_of(const HubConfig& config) {
  if (!config.json.is_object() || !config.json.contains("model_type")) {
    throw InputError(
        config.file, " has no model_type, so it is not a Hugging Face model's config",
        config.json.contains("train") ? ". To start from a run, set checkpoint.from" : "");
  }
  const Json& type = config.json.at("model_type");
  const std::string name = type.is_string() ? type.get<std::string>() : "";
  for (const Family family : Family::all()) {
    if (name == family.name() || is_wrapper_type(family, type) ||
        std::ranges::count(family->other_model_types, name) > 0)
      return family;
  }
  constexpr size_t kLongestCompared = 64;
  config.refuse("model_type", type,
                concat("Braid has only ", join(family_names(), ", "), ". The nearest is ",
                       nearest_family(lower_case(name.substr(0, kLongestCompared)))));
}

// A multimodal model's text_config, with the keys for which its own value counts.
Json text_config_of(const HubConfig& config, const Wrapper& wrapper) {
  Json text = config.value("text_config");
  if (text.is_null()) text = Json::object();
  if (!text.is_object()) config.refuse("text_config", text, "must be an object");
  for (const std::string& key : wrapper.unused_keys) text.erase(key);
  for (const char* key : {"tie_word_embeddings", "eos_token_id", "quantization_config"}) {
    if (!config.value(key).is_null()) text[key] = config.value(key);
  }
  return text;
}

class ConfigImporter {
 public:
  explicit ConfigImporter(HubConfig config)
      : config_(std::move(config)), family_(family_of(config_)), result_{config_.file} {
    if (const auto& wrapper = family_->wrapper;
        wrapper && is_wrapper_type(family_, config_.value("model_type")))
      config_.json = text_config_of(config_, *wrapper);
  }

  ImportedConfig run() {
    result_.set("family", "model_type", family_.name());
    check_quantization();
    accept({"is_causal", {true, nullptr}});
    for (const FixedKey& key : family_->fixed_keys) accept(key);
    for (const KeyMapping& key : family_->keys) {
      if (!key.is_alias) config_.json[key.theirs] = config_.value(key.theirs, key.default_value);
    }
    if (family_->normalize) family_->normalize(config_);
    for (const KeyMapping& key : family_->keys) read(key);
    read_end_of_text();
    read_pad_token();
    import_rope(config_, family_, result_);
    import_layer_types(config_, family_, result_);
    for (const NoiseKey& key : family_->noise_keys) drop_noise(key);
    reset_other_families_keys();
    return result_;
  }

 private:
  bool has(const std::string& ours) const {
    return std::ranges::count(result_.keys, "model." + ours, &ImportedKey::name) > 0;
  }

  void read(const KeyMapping& key) {
    if (!config_.json.contains(key.theirs)) return;
    Json value = config_.value(key.theirs);
    if (value.is_null() && key.ours.ends_with("soft_cap")) value = 0;
    if (key.is_alias || !has(key.ours)) return result_.set(key.ours, key.theirs, value);
    if (ImportedKey& first = result_.key(key.ours); first.value != value) {
      first.ambiguity = concat(key.theirs, " is ", json_text(value), " and ", first.alias, " is ",
                               json_text(first.value), ", but Braid has one rate for both");
    }
  }

  // So that no key survives from a model that this one replaces.
  void reset_other_families_keys() {
    Json defaults = config_json({}).at("model");
    for (const char* jobs_own :
         {"pretrained", "config", "tokenizer", "dropout", "freeze", "trainable_tokens"})
      defaults.erase(jobs_own);
    for (const auto& [key, value] : defaults.items()) {
      if (!has(key)) result_.set(key, key, value);
    }
  }

  void accept(const FixedKey& key, const std::string& remedy = "") const {
    const Json value = config_.value(key.name, key.values.front());
    if (std::ranges::count(key.values, value) > 0) return;
    config_.refuse(key.name, value,
                   concat("Braid computes only with ", json_text(key.values.front()), remedy));
  }

  // The weights' reader decodes MXFP4 and block-scaled FP8.
  void check_quantization() {
    const Json given = config_.value("quantization_config");
    result_.fp8_block = fp8_block_size(given);
    if (result_.fp8_block) return;
    if (family_->interleaves_experts && given.is_object() &&
        given.value("quant_method", Json()) == "mxfp4")
      return;
    accept({"quantization_config", {nullptr}}, ". Give the model's unquantized weights");
  }

  void drop_noise(const NoiseKey& key) {
    const Json rate = config_.value(key.name, key.default_value);
    if (!HubConfig::is_truthy(rate)) return;
    result_.notices.push_back(concat(key.name, " (", json_text(rate), ") of ", result_.file,
                                     " is turned off: Braid has no ", key.what));
  }

  // In a list, the first id ends a text, and the others end turns.
  void read_end_of_text() {
    const Json given = config_.value("eos_token_id");
    const Json token = given.is_array() && !given.empty() ? given.front() : given;
    const bool fits = token.is_number_unsigned() && token < result_.key("vocab").value;
    result_.set("end_of_text", "eos_token_id", fits ? token : Json());
  }

  // A negative id counts from the end of the vocabulary.
  void read_pad_token() {
    const Json vocab = result_.key("vocab").value;
    Json& token = result_.key("pad_token").value;
    if (token.is_number_integer() && token < 0 && vocab.is_number_integer())
      token = token.get<double>() + vocab.get<double>();
  }

  HubConfig config_;
  Family family_;
  ImportedConfig result_;
};

}  // namespace

ImportedKey& ImportedConfig::key(const std::string& ours) {
  const std::string name = "model." + ours;
  const auto known = std::ranges::find(keys, name, &ImportedKey::name);
  return known != keys.end() ? *known : keys.emplace_back(ImportedKey{name, ours});
}

void ImportedConfig::set(const std::string& ours, const std::string& theirs, const Json& value) {
  key(ours) = {"model." + ours, theirs, value};
}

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
  return ConfigImporter({config, file}).run();
}

}  // namespace braid
