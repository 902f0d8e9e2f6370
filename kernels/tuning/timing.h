#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <vector>

#include "utils/graph_recorder.h"

namespace braid {

inline constexpr int kTimingRounds = 5;

// Benchmarks candidates: the median device seconds per call of each. They are interleaved without a
// pause, so that all see the same clocks and temperature. A round gives each about `round_seconds`,
// and at least one call.
std::vector<double> time_candidates(c10::Device device,
                                    const std::vector<std::function<void()>>& candidates,
                                    double round_seconds = 0.004);

// Each candidate as a graph that calls it a few times, so that launches do not count in its time.
// They must not allocate. Null ones stay null, and if a capture fails all stay as they are.
std::vector<std::function<void()>> repeated_in_graphs(
    GraphRecorder& recorder, const std::vector<std::function<void()>>& candidates);

}  // namespace braid
