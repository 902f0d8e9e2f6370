#pragma once

#include "runtime/train/resume_source.h"

namespace braid {

// Warnings for the start of a job, about settings that work but may not be what the user meant.
std::vector<std::string> startup_notices(const RankSetup& setup, const InitialState& start,
                                         const Islands& islands, int ranks_on_gpu);

}  // namespace braid
