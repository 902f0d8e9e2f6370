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

// Ways to do the same work. A null one has dropped out.
using Entrants = std::vector<std::function<void()>>;

// The index of the fastest, or of an earlier one that is within 1% of it. 0 if all are null.
size_t fastest_of(c10::Device device, Entrants entrants);

// Each entrant as a graph that calls it a few times, so that launches do not count in its time.
// They must not allocate. If a capture fails, all stay as they are.
Entrants repeated_in_graphs(GraphRecorder& recorder, const Entrants& entrants);

}  // namespace braid
