#pragma once

#include <functional>
#include <map>

#include "runtime/model/families/traits.h"
#include "utils/json_text.h"

// All that Braid knows of a model family. CONTRIBUTING.md shows how one is added.
namespace braid {

// Maps a key of transformers' config.json to Braid's, for import and export.
struct KeyMapping {
  std::string theirs;
  std::string ours;    // within `model`
  Json default_value;  // transformers' default

  // An older name, which wins if it is there, and which an export leaves out.
  bool is_alias = false;
};

// A key that Braid cannot vary. transformers' default is the first of the values that it accepts.
struct FixedKey {
  std::string name;
  std::vector<Json> values;
};

// Noise in training that Braid lacks, and turns off with a notice.
struct NoiseKey {
  std::string name;
  double default_value;
  std::string what;
};

// One of the transformers modules that a module of Braid's fuses.
struct HubModule {
  std::string own_name;  // as Braid would call it alone, such as blocks.0.attention.q
  std::string name;      // a * stands for an expert's number

  // It is a tensor and no module: there is no .weight, and its bias is NAME_bias.
  bool is_tensor = false;
  int64_t sections = 1;  // of Braid's weight, unless it is that one's only module

  // `suffix` is ".weight" or ".bias".
  std::string tensor_name(const std::string& suffix) const {
    if (!is_tensor) return name + suffix;
    return suffix == ".bias" ? name + "_bias" : name;
  }
};

// By Braid's module. Those of a block are relative to it, and an empty own_name is the module's.
using ModuleTable = std::map<std::string, std::vector<HubModule>, std::less<>>;

// A multimodal model that holds a family's as its `text_config`.
struct Wrapper {
  std::string model_type;
  std::string class_name;
  std::string older_prefix;              // these two stand in place of "model."
  std::string prefix;                    // as transformers has it in memory, and so in an adapter
  std::vector<std::string> carried;      // the other modules, which an export takes along unchanged
  std::vector<std::string> unused_keys;  // of its text_config, which it does not apply
};

// A config.json that a family's functions rewrite. Its refusals name the file and the key.
class HubConfig {
 public:
  HubConfig(Json given, std::string its_file) : json(std::move(given)), file(std::move(its_file)) {}

  Json value(const std::string& key, const Json& if_absent = {}) const {
    return json.value(key, if_absent);
  }

  // In Python's sense, as transformers asks.
  static bool is_truthy(const Json& value) {
    return !value.empty() && value != false && value != 0;
  }

  // For the few spellings that transformers 4 and 5 read differently.
  bool is_from_transformers_4() const;

  double number(const std::string& key, const Json& value) const;
  int64_t positive_integer(const std::string& key, int64_t if_absent) const;

  // A list with `item(layer)` for each layer. num_hidden_layers must have its default by now.
  Json by_layer(const std::function<Json(int64_t)>& item) const;

  // Sets layer_types, unless the file has them.
  void default_layer_types(const std::function<bool(int64_t layer)>& slides);

  [[noreturn]] void refuse(const std::string& key, const Json& value, const std::string& why) const;

  Json json;
  std::string file;
};

enum class SlidingLayers : uint8_t {
  none,
  all,     // if there is a sliding_window
  chosen,  // by layer_types
};

struct FamilySpec {
  std::string name;        // transformers' model_type
  std::string class_name;  // such as LlamaForCausalLM
  FamilyTraits traits;
  FamilyDefaults defaults;
  SlidingLayers sliding_layers = SlidingLayers::none;

  // Its config.json. The importer reads RoPE, layer_types and no_rope_layers for every family.
  std::vector<KeyMapping> keys;
  std::vector<FixedKey> fixed_keys;
  std::vector<NoiseKey> noise_keys;
  std::vector<std::string> other_model_types;
  std::optional<Wrapper> wrapper;

  // Each may be empty. The first rewrites older spellings and implied values as those keys, which
  // have their defaults by then. The second completes an exported config.
  std::function<void(HubConfig&)> normalize;
  std::function<void(Json&)> complete;

  // Why transformers cannot build the model of an exported config, if it cannot.
  std::function<std::optional<std::string>(const Json&)> export_error;

  // Its tensors.
  std::string block_prefix = "model.layers.";
  ModuleTable modules;
  bool has_conv1d = false;  // its linear layers are stored as [inputs, outputs]

  // The experts are one tensor, [experts, inputs, outputs], with gates and values alternating.
  bool interleaves_experts = false;
  // PEFT targets its router and its experts by the names that they had as linear layers.
  bool peft_converts_experts = true;
  // Its multi-token prediction (MTP) module, if any, which an export takes along unchanged. A *
  // stands for the number of layers.
  std::string mtp_module;

  // If transformers forces a pre-tokenizer on it: a part of that one's regex, and what to say.
  std::string forced_split;
  std::string forced_split_notice;

  // Whether the family has a key of the `model` section.
  bool has_key(std::string_view ours) const;
  bool is_moe() const { return has_key("experts"); }

  // Adds mappings, in place of any for the same keys of transformers'.
  void map_keys(const std::vector<KeyMapping>& more);
  void unmap_key(std::string_view theirs);
};

// What the RoPE families start from: the keys and the tensors' names of a Llama without biases.
FamilySpec decoder_family(std::string name, std::string class_name);

// An export_error, for the classes that refuse any other hidden size.
std::optional<std::string> needs_whole_heads(const Json& config);

// All of them, by their files' names. The build writes it.
std::vector<FamilySpec> make_family_specs();

}  // namespace braid
