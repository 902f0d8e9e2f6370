#pragma once

#include "runtime/config/config.h"

namespace braid {

// If `error` says that memory ran out: how much was asked for, and which keys would help. `step` is
// 0 before the first.
std::optional<std::string> out_of_memory_text(const std::string& error, const Config& config,
                                              int world, int64_t step);

}  // namespace braid
