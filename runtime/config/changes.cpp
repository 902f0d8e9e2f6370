#include "runtime/config/changes.h"

#include <set>

#include "runtime/config/keys.h"
#include "runtime/model/families/family_spec.h"

namespace braid {

std::vector<Change> config_changes(const Json& before, Config after) {
  std::vector<Change> changes;
  for (const Key& key : keys_of(after)) {
    const Json::json_pointer place = pointer_to(key.name);
    // Round-trip through text, and ignore the order of keys.
    const auto plain = [](const Json& value) { return SortedJson::parse(json_text(value)); };
    if (before.contains(place) && plain(before.at(place)) != plain(key.write()))
      changes.push_back({key.name, before.at(place), key.write()});
  }
  return changes;
}

std::vector<Change> rank_mismatches(const Json& rank_zeros, const Config& own) {
  const std::set<std::string> free_keys{"output",
                                        "model.pretrained",
                                        "model.config",
                                        "model.tokenizer",
                                        "data.train",
                                        "data.validation",
                                        "checkpoint.from",
                                        "health.drill",
                                        "monitor.host",
                                        "monitor.port",
                                        "train.hardware",
                                        "data.cache",
                                        "data.chat_template",
                                        "lora.from"};
  // Nodes may have resolved a Hub name before and after a new commit.
  const auto is_commit = [](const Json& value) { return value.is_string() && is_pinned(value); };
  std::vector<Change> changes = config_changes(rank_zeros, own);
  std::erase_if(changes, [&](const Change& change) {
    return free_keys.contains(change.key) && !(is_commit(change.before) && is_commit(change.after));
  });
  return changes;
}

std::vector<Change> shape_changes(const ModelConfig& before, const ModelConfig& after) {
  std::set<std::string> fixed{
      "family", "layers",   "hidden",         "heads",          "kv_heads", "head_dim",    "ffn",
      "vocab",  "mlp_bias", "tie_embeddings", "attention_bias", "experts",  "dense_layers"};
  fixed.insert({"qk_norm", "kv_lora_rank", "q_lora_rank", "rope_head_dim", "value_head_dim",
                "shared_experts", "shared_ffn", "linear_key_heads", "linear_value_heads",
                "linear_key_dim", "linear_value_dim", "linear_conv_size"});
  if (Architecture(before, 1).linear_layers != Architecture(after, 1).linear_layers)
    fixed.insert("linear_layers");
  if (!before.dense_layers.empty()) fixed.insert("dense_ffn");
  if (before.family->traits.learns_positions) fixed.insert("positions");
  std::vector<Change> changes = config_changes(config_json({.model = before}), {.model = after});
  std::erase_if(changes, [&](const Change& change) {
    return !fixed.contains(change.key.substr(change.key.find('.') + 1));
  });
  return changes;
}

bool changes_function(std::string_view key) {
  return contains_any(key, {"rope_", "partial_rotary", "nope_layers", "model.sliding_", "soft_cap",
                            "query_pre_attn_scalar", "model.swiglu_", "model.norm_eps",
                            "experts_per_token", "normalize_routing", "mscale_all_dim",
                            "expert_groups", "groups_per_token", "routing_scale"});
}

std::string differences_text(const std::vector<Change>& changes) {
  std::vector<std::string> parts;
  parts.reserve(changes.size());
  for (const Change& change : changes) {
    parts.push_back(concat(change.key, " is ", json_text(change.before), " there and ",
                           json_text(change.after), " here"));
  }
  return join(parts, ", ");
}

}  // namespace braid
