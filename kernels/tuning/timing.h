#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <vector>

namespace braid {

inline constexpr int kTimingRounds = 5;

// Benchmarks candidates: the median device seconds per call of each. They are interleaved without a
// pause, so that all see the same clocks and temperature. A round gives each about `round_seconds`,
// and at least one call.
std::vector<double> time_candidates(c10::Device device,
                                    const std::vector<std::function<void()>>& candidates,
                                    double round_seconds = 0.004);

}  // namespace braid
