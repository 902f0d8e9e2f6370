#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <vector>

namespace braid {

inline constexpr int kTimingRounds = 5;

// The seconds that one call of each entrant takes on the device: the median over several rounds.
// They take turns without a pause, so that all meet the same clock rate and the same heat. A round
// gives each about `round_seconds`, and at least one call.
std::vector<double> time_candidates(c10::Device device,
                                    const std::vector<std::function<void()>>& candidates,
                                    double round_seconds = 0.004);

}  // namespace braid
