#pragma once

#include <span>
#include <string>

#include "runtime/health/timing.h"

namespace braid {

struct LineOptions {
  double flops_per_rank;  // over all the steps, and already divided by `amp`
  int64_t steps;
  int mmcnt;
};

// Megatron-LM's StragglerDetector log line: each value's min and max with their ranks and, if 1 <
// mmcnt < ranks, the lowest and highest throughputs. Omits values that no rank has.
std::string report_lines(std::span<const RankReport> reports, const LineOptions& options);

}  // namespace braid
