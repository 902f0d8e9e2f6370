#pragma once

#include "runtime/plan/cost/hardware.h"
#include "runtime/plan/parallel_layout.h"
#include "runtime/plan/prediction.h"

namespace braid {

inline constexpr int kMaxPlannedRanks = 1 << 20;

struct PlannedLayout {
  ParallelLayout layout;
  Prediction prediction;
};

// The fastest layouts that fit, best first and no two on the same grid of ranks, unless there are
// too few grids. If none fits, those that take the least memory. All keep the config's pinned keys.
// If no layout can run at all, throws an InputError that says why.
std::vector<PlannedLayout> best_layouts(const Config& config, const Hardware& hardware, int world,
                                        size_t count);

// The first number of ranks above `world` on which a layout fits, among the powers of two and their
// one-and-a-halves, up to about a million.
std::optional<int> ranks_that_would_fit(const Config& config, const Hardware& hardware, int world);

// The largest of those numbers below `world` on which a layout can run.
std::optional<int> round_count_below(const Config& config, int world);

}  // namespace braid
