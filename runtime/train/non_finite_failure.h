#pragma once

#include <filesystem>

#include "runtime/bootstrap/failure.h"
#include "runtime/health/non_finite.h"

namespace braid {

// The failure of a run that has skipped every step from `since`: where the NaN began, and a remedy.
// `before_rise` is the checkpoint to go back to, if the loss had diverged before that.
Failure non_finite_failure(Topology topology, int64_t since, bool follows_outer_sync,
                           const std::optional<NonFiniteSearch::Finding>& finding,
                           const std::filesystem::path& run,
                           const std::optional<std::filesystem::path>& before_rise);

}  // namespace braid
