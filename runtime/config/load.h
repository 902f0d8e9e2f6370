#pragma once

#include <filesystem>

#include "runtime/config/config.h"

namespace braid {

// Reads a config file, applies `key=value` overrides in order, checks the result and fills in the
// family's defaults. Any mistake is an InputError that names the key or the file.
Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides);

}  // namespace braid
