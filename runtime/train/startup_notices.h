#pragma once

#include "runtime/train/resume_source.h"

namespace braid {

// What a user should know of a job that is about to train: all that works, but may not be meant.
std::vector<std::string> startup_notices(const RankSetup& setup, const InitialState& start,
                                         const Islands& islands, int ranks_on_gpu);

}  // namespace braid
