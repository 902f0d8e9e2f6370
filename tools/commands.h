#pragma once

#include <string>
#include <vector>

// The subcommands of `braid`. Each takes the words after its name, and throws if it fails.
namespace braid {

void train_command(const std::vector<std::string>& arguments);

}  // namespace braid
