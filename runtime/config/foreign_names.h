#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// What other trainers call Braid's keys.
namespace braid {

struct ForeignName {
  std::string_view theirs;  // with underscores
  std::string_view ours;    // a key, or what to write
};

std::span<const ForeignName> megatron_names();
std::span<const ForeignName> deepspeed_names();

// A sentence with Braid's name for `name`, in whichever section that was put, with dashes or not.
std::optional<std::string> answer_to_foreign_name(const std::string& name);

}  // namespace braid
