#pragma once

#include "runtime/config/config.h"

namespace braid {

// Throws InputError if the keys of the layout contradict each other, on any number of ranks.
void check_parallel_keys(const Config& config);

}  // namespace braid
