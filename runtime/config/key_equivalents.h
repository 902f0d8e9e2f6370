#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// What other trainers call Braid's keys.
namespace braid {

struct KeyEquivalent {
  std::string_view theirs;  // with underscores
  std::string_view ours;    // a key, or what to write
};

std::span<const KeyEquivalent> megatron_names();
std::span<const KeyEquivalent> deepspeed_names();

// A sentence with Braid's name for `name`, in whichever section that was put, with dashes or not.
std::optional<std::string> suggest_equivalent_key(const std::string& name);

}  // namespace braid
