#pragma once

#include "runtime/config/config.h"
#include "runtime/health/non_finite.h"
#include "runtime/launch/failure.h"

namespace braid {

// For a run that has skipped every step from `since` on: where that began, and what to try.
Failure non_finite_failure(const Config& config, Topology topology, int64_t since,
                           const std::optional<NonFiniteSearch::Finding>& finding);

}  // namespace braid
