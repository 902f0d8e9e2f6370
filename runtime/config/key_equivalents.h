#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// Megatron-LM's and DeepSpeed's option names, mapped to Braid's keys for error messages.
namespace braid {

struct KeyEquivalent {
  std::string_view theirs;  // with underscores
  std::string_view ours;    // a key, or what to write
};

std::span<const KeyEquivalent> megatron_names();
std::span<const KeyEquivalent> deepspeed_names();

// A hint with Braid's key for `name`, which may be in any section, and have dashes.
std::optional<std::string> suggest_equivalent_key(const std::string& name);

}  // namespace braid
