#pragma once

#include "runtime/origin.h"

namespace braid {

// What a user should know of a job that is about to train: all that works, but may not be meant.
std::vector<std::string> notices_about(const Setup& setup, const Start& start, int ranks_on_gpu);

}  // namespace braid
