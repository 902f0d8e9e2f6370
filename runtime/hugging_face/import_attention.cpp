#include "runtime/hugging_face/import_attention.h"

#include "runtime/config/keys.h"
#include "runtime/config/value_types.h"

namespace braid {
namespace {

constexpr const char* kOriginalPositions = "original_max_position_embeddings";

// One kind of layer's RoPE.
// NOLINTNEXTLINE(bugprone-exception-escape): a false alarm in Json's moves
struct RopeEntry {
  std::string prefix;     // of Braid's keys
  std::string theta_key;  // at the top level, where transformers 4 has it
  std::string key;        // of `parameters`
  Json parameters;
};

Json object_at(const HubConfig& config, const std::string& key, const Json& value) {
  if (value.is_null()) return Json::object();
  if (!value.is_object()) config.refuse(key, value, "must be one object, for all the layers");
  return value;
}

std::vector<RopeEntry> rope_entries(const HubConfig& config, Family family) {
  const bool is_old = HubConfig::is_truthy(config.value("rope_scaling"));
  const std::string key = is_old ? "rope_scaling" : "rope_parameters";
  const Json rope = object_at(config, key, config.value(key));
  const bool is_nested = std::ranges::any_of(rope, &Json::is_object);
  if (!family->has_key("local_rope_theta")) {
    if (is_nested) config.refuse(key, rope, "must be one object, for all the layers");
    return {{"", "rope_theta", key, rope}};
  }
  if (!is_old && !is_nested && !rope.empty())
    config.refuse(key, rope, "must have full_attention and sliding_attention");
  const Json both = object_at(config, "rope_parameters", config.value("rope_parameters"));
  const auto entry = [&](const char* prefix, const char* theta_key, const std::string& kind) {
    const std::string name = "rope_parameters." + kind;
    return RopeEntry{prefix, theta_key, name, object_at(config, name, both.value(kind, Json()))};
  };
  RopeEntry full = entry("", "rope_theta", "full_attention");
  if (is_old) {
    full.key = key;
    full.parameters.erase("rope_type");  // which would hide an older `type`
    full.parameters.update(rope);
  }
  return {full, entry("local_", "rope_local_base_freq", "sliding_attention")};
}

// Derives what YaRN and LongRoPE leave implied.
void complete_factors(const HubConfig& config, const Json& positions, RopeType type, Json& rope) {
  if (type >= RopeType::yarn && rope["factor"].is_null()) {
    rope["factor"] = config.number("max_position_embeddings", positions) /
                     config.number(kOriginalPositions, rope.at(kOriginalPositions));
  }
  const auto amplitude = [&](const char* weight) {
    return yarn_mscale(config.number("factor", rope.at("factor")),
                       config.number(weight, rope.at(weight)));
  };
  const bool is_weighted =
      HubConfig::is_truthy(rope["mscale"]) && HubConfig::is_truthy(rope["mscale_all_dim"]);
  if (type == RopeType::yarn && is_weighted && rope["attention_factor"].is_null())
    rope["attention_factor"] = amplitude("mscale") / amplitude("mscale_all_dim");
}

// transformers ignores any other keys.
Json known_scaling_keys(const Json& rope, RopeType type) {
  RopeScaling scaling{type};
  Json known;
  for (const Key& key : rope_scaling_keys(scaling)) {
    if (!rope.value(key.name, Json()).is_null()) known[key.name] = rope.at(key.name);
  }
  return known;
}

void import_rope_entry(const HubConfig& config, Family family, RopeEntry entry,
                       ImportedConfig& imported) {
  constexpr const char* kPartial = "partial_rotary_factor";
  Json& rope = entry.parameters;
  imported.set(entry.prefix + "rope_theta", entry.theta_key,
               rope.value("rope_theta", config.value(entry.theta_key)));
  const Json part = rope.value(kPartial, config.value(kPartial));
  if (family->has_key(kPartial)) imported.set(kPartial, kPartial, part);
  const Json type = rope.value("rope_type", rope.value("type", Json("default")));
  if (type == "default") return;
  const value_types::Choice<RopeType> types{rope_type_names()};
  const std::optional<RopeType> known = types.read(type);
  if (!known) {
    config.refuse(entry.key + ".rope_type", type,
                  "Braid has only default, " + join(types.names, ", "));
  }
  if (!family->has_key(kPartial) && part != 1 && !part.is_null())
    config.refuse(kPartial, part, concat("a ", family.name(), " rotates all of a head's channels"));
  const Json positions = imported.key("positions").value;
  const Json inner = rope.value(kOriginalPositions, positions);
  rope["rope_type"] = type;
  rope[kOriginalPositions] =
      family->has_key("local_rope_theta") ? inner : config.value(kOriginalPositions, inner);
  complete_factors(config, positions, *known, rope);
  imported.set(entry.prefix + "rope_scaling", entry.key, known_scaling_keys(rope, *known));
}

// The blocks for which `is_listed` is true.
Json blocks_where(const HubConfig& config, const std::function<bool(int64_t)>& is_listed) {
  Json blocks = config.by_layer([&](int64_t i) { return is_listed(i) ? Json(i) : Json(); });
  blocks.erase(std::remove(blocks.begin(), blocks.end(), nullptr), blocks.end());
  return blocks;
}

// Those whose item of the list `key` passes `is_listed`, or else the `usual` ones.
Json listed_blocks(const HubConfig& config, const std::string& key, const Json& usual,
                   const std::function<bool(const Json&)>& is_listed) {
  const Json items = config.value(key);
  if (items.is_null()) return usual;
  return blocks_where(config, [&](int64_t layer) {
    if (!items.is_array() || layer >= std::ssize(items))
      config.refuse(key, items, "must have an item for each of num_hidden_layers");
    return is_listed(items[layer]);
  });
}

void import_window(const HubConfig& config, Family family, ImportedConfig& imported) {
  const FamilyDefaults& defaults = family->defaults;
  const Json usual = blocks_where(config, [&](int64_t i) { return defaults.slides(i); });
  const auto slides = [&](const Json& type) {
    if (type != "full_attention" && type != "sliding_attention")
      config.refuse("an item of layer_types", type, "Braid has only full and sliding attention");
    return type == "sliding_attention";
  };
  const bool has_types =
      family->has_key("sliding_layers") && !config.value("layer_types").is_null();
  const Json sliding = has_types ? listed_blocks(config, "layer_types", usual, slides) : usual;
  const Json window = config.value(
      "sliding_window", defaults.sliding_window > 0 ? Json(defaults.sliding_window) : Json());
  imported.set("sliding_window", "sliding_window", 0);
  if (sliding.empty() || (window.is_null() && !has_types)) return;
  if (!HubConfig::is_truthy(window))
    config.refuse("sliding_window", window, "the sliding layers need a positive integer");
  imported.set("sliding_window", "sliding_window", window);
  if (sliding != usual) imported.set("sliding_layers", "layer_types", sliding);
}

void import_linear_layers(const HubConfig& config, Family family, ImportedConfig& imported) {
  const Json usual = blocks_where(config, [&](int64_t i) { return family->defaults.is_linear(i); });
  const Json linear = listed_blocks(config, "layer_types", usual, [&](const Json& type) {
    if (type != "full_attention" && type != "linear_attention")
      config.refuse("an item of layer_types", type,
                    "this family has only full and linear attention");
    return type == "linear_attention";
  });
  if (linear != usual) imported.set("linear_layers", "layer_types", linear);
}

}  // namespace

void import_rope(const HubConfig& config, Family family, ImportedConfig& imported) {
  if (!family->has_key("rope_theta")) return;
  for (const RopeEntry& entry : rope_entries(config, family))
    import_rope_entry(config, family, entry, imported);
}

void import_layer_types(const HubConfig& config, Family family, ImportedConfig& imported) {
  if (family->has_key("sliding_window")) import_window(config, family, imported);
  if (family->has_key("linear_layers")) import_linear_layers(config, family, imported);
  if (!family->has_key("nope_layers")) return;
  const Json usual =
      blocks_where(config, [&](int64_t i) { return family->defaults.lacks_rope(i); });
  // Despite the list's name, 1 means that a layer has RoPE.
  const Json without = listed_blocks(config, "no_rope_layers", usual,
                                     [](const Json& item) { return !HubConfig::is_truthy(item); });
  if (without != usual) imported.set("nope_layers", "no_rope_layers", without);
}

}  // namespace braid
