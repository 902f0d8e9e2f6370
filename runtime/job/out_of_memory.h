#pragma once

#include "runtime/config/config.h"

namespace braid {

// Explains an out-of-memory `error`: the size requested, and the config keys that would help.
// Absent for other errors. `step` is 0 before the first.
std::optional<std::string> out_of_memory_text(const std::string& error, const Config& config,
                                              int world, int64_t step);

}  // namespace braid
