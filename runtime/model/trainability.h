#pragma once

#include <optional>

#include "parallel/lora_spec.h"
#include "runtime/model/family.h"

namespace braid {

enum class LoraBase : uint8_t { full, nf4 };

inline constexpr const char* kAllLinear = "all-linear";

// The config's `lora` section.
struct LoraConfig {
  int64_t rank = 0;  // 0: no LoRA
  std::optional<double> alpha;
  double dropout = 0;
  bool rslora = false;
  std::vector<std::string> targets{kAllLinear};
  std::vector<std::string> modules_to_save;
  int64_t gate_up_factor = 1;
  LoraBase base = LoraBase::full;
  std::optional<std::string> from;

  bool is_on() const { return rank > 0; }
};

// What is trained, when that is not everything.
struct TuningConfig {
  std::vector<std::string> freeze;
  std::vector<int64_t> trainable_tokens;  // ascending
  LoraConfig lora;
};

// Decides by their names which parameters are frozen, and which matrices get adapters. Patterns are
// those of name_pattern.h, in Braid's spelling or in transformers'.
class Trainability {
 public:
  struct Target {
    LoraOptions options;
    std::optional<int64_t> matrix;  // among a fused weight's modules; absent: all of them
    Interval sections;              // that module's, among the weight's matrices
  };

  // All the names of one of the matrices that a parameter fuses.
  struct Spellings {
    std::vector<std::string> names;  // transformers' comes first

    bool match(const std::string& pattern) const;
    bool match_any(const std::vector<std::string>& patterns) const;
  };

  Trainability(TuningConfig config, Family family, bool is_tied)
      : config_(std::move(config)), family_(family), is_tied_(is_tied) {}

  const TuningConfig& config() const { return config_; }
  bool trains_all() const { return config_.freeze.empty() && !config_.lora.is_on(); }

  // Whether each expert's gates and values share one adapter, as they do in transformers 5.
  bool joins_gate_up() const;

  // Throws InputError if the patterns part a fused parameter.
  bool is_frozen(const std::string& parameter) const;

  // For a frozen linear layer's weight in a block.
  std::vector<Target> targets_in(const std::string& weight) const;

  std::vector<Spellings> spellings_of(const std::string& parameter) const;

  // The same, for what can have an adapter.
  std::vector<Spellings> target_spellings_of(const std::string& weight) const;

 private:
  bool is_joint(const std::string& weight) const;

  TuningConfig config_;
  Family family_;
  bool is_tied_;
};

// The last parts of the modules' names in transformers, each once.
std::string module_words(const std::vector<Trainability::Spellings>& all);

}  // namespace braid
