#include "runtime/model/trainability.h"

#include <cmath>

#include "runtime/model/module_names.h"
#include "runtime/model/name_pattern.h"

namespace braid {

bool Trainability::joins_gate_up() const {
  if (!family_->is_moe() || !family_->peft_converts_experts) return family_->is_moe();
  return std::ranges::any_of(config_.lora.targets, [](const std::string& pattern) {
    return pattern.ends_with("gate_up_proj");
  });
}

// Only Braid counts the norms around the MLP as parts of it, so "mlp" alone does not mean them.
bool Trainability::Spellings::match(const std::string& pattern) const {
  const bool is_braids = contains_any(pattern, {"blocks", "norm"});
  return std::ranges::any_of(names, [&](const std::string& name) {
    return (is_braids || !contains_any(name, {".mlp.norm.", ".mlp.post_norm."})) &&
           matches_name(pattern, name);
  });
}

bool Trainability::Spellings::match_any(const std::vector<std::string>& patterns) const {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return match(pattern); });
}

std::vector<Trainability::Spellings> Trainability::spellings_of(
    const std::string& parameter) const {
  const auto [module, suffix] = split_parameter_name(parameter);
  const std::vector<HubModule> parts = hub_modules(family_, module);
  const std::string fused = fused_moe_name(family_, module);
  std::vector<Spellings> all(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    std::vector<std::string>& names = all[i].names = {parts[i].name + suffix, parameter};
    if (parts[i].is_tensor) names.push_back(parts[i].tensor_name(suffix));
    if (is_tied_ && module == "embedding.tokens")
      names.insert(names.end(), {"lm_head.weight", "head.output"});
    if (fused.empty() || family_->interleaves_experts) continue;
    names.push_back(fused + suffix);
    names.push_back(usual_hub_modules(module)[i].name + suffix);
  }
  return all;
}

bool Trainability::is_frozen(const std::string& parameter) const {
  if (trains_all()) return false;
  const auto is_trained = [&](const Spellings& part) {
    return !part.match_any(config_.freeze) &&
           (!config_.lora.is_on() || part.match_any(config_.lora.modules_to_save));
  };
  const std::vector<Spellings> parts = spellings_of(parameter);
  const auto frozen = std::ranges::find_if_not(parts, is_trained);
  const auto trained = std::ranges::find_if(parts, is_trained);
  if (frozen == parts.end() || trained == parts.end()) return trained == parts.end();
  throw InputError(frozen->match_any(config_.freeze) ? "model.freeze" : "lora.modules_to_save",
                   " would freeze ", frozen->names.front(), " and train ", trained->names.front(),
                   ", but Braid fuses them into one matrix. Name all of its parts or none; "
                   "lora.targets can take them singly");
}

bool Trainability::is_joint(const std::string& weight) const {
  return weight.ends_with(".experts.up.weight") && joins_gate_up();
}

std::vector<Trainability::Spellings> Trainability::target_spellings_of(
    const std::string& weight) const {
  if (!is_joint(weight)) return spellings_of(weight);
  return {{{fused_moe_name(family_, split_parameter_name(weight).first), weight}}};
}

std::vector<Trainability::Target> Trainability::targets_in(const std::string& weight) const {
  const LoraConfig& lora = config_.lora;
  if (!lora.is_on()) return {};
  const std::string module = split_parameter_name(weight).first;
  // PEFT takes an MoE's parts for linear layers only where they once were. Elsewhere down_proj
  // alone is the shared expert's, if there is one.
  const bool is_linear = family_->peft_converts_experts || fused_moe_name(family_, module).empty();
  std::vector<std::string> patterns = lora.targets;
  if (!is_linear && family_->has_key("shared_ffn")) std::erase(patterns, "down_proj");
  const bool takes_all = is_linear && std::ranges::count(lora.targets, kAllLinear) > 0;
  const bool joins = is_joint(weight);
  const int64_t factor = joins ? lora.gate_up_factor : 1;
  const auto rank = static_cast<double>(lora.rank * factor);
  const double alpha = lora.alpha.value_or(lora.rank) * static_cast<double>(factor);
  const std::vector<HubModule> parts = hub_modules(family_, module);
  const std::vector<Spellings> spellings = target_spellings_of(weight);
  std::vector<Target> targets;
  Interval sections;
  for (int64_t i = 0; i < std::ssize(spellings); ++i) {
    sections = {sections.end, sections.end + parts[i].sections};
    if (spellings[i].match_any(config_.freeze)) continue;
    if (!takes_all && !spellings[i].match_any(patterns)) continue;
    const std::string name = joins ? replace_all(module, ".up", ".gate_up") : parts[i].own_name;
    targets.push_back(
        {{name, lora.rank * factor, alpha / (lora.rslora ? std::sqrt(rank) : rank), lora.dropout},
         spellings.size() > 1 ? std::optional(i) : std::nullopt,
         sections});
  }
  return targets;
}

std::string module_words(const std::vector<Trainability::Spellings>& all) {
  std::vector<std::string> words;
  for (const Trainability::Spellings& one : all) {
    const std::string module =
        replace_all(replace_all(one.names.front(), ".weight", ""), ".bias", "");
    const std::string word = module.substr(module.rfind('.') + 1);
    if (std::ranges::count(words, word) == 0) words.push_back(word);
  }
  return join(words, ", ");
}

}  // namespace braid
