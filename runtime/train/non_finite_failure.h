#pragma once

#include <filesystem>

#include "runtime/bootstrap/failure.h"
#include "runtime/config/config.h"
#include "runtime/health/non_finite.h"

namespace braid {

// For a run that has skipped every step from `since` on: where that began, and what to try.
// `before_rise` is the checkpoint to go back to, if the loss had left its trend before that.
Failure non_finite_failure(const Config& config, Topology topology, int64_t since,
                           const std::optional<NonFiniteSearch::Finding>& finding,
                           const std::filesystem::path& run,
                           const std::optional<std::filesystem::path>& before_rise);

}  // namespace braid
