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

// Megatron's report: each value's least and greatest with their ranks and, if 1 < mmcnt < ranks,
// two more lines of the lowest and highest throughputs. A value that no rank has is left out.
std::string report_lines(std::span<const RankReport> reports, const LineOptions& options);

}  // namespace braid
