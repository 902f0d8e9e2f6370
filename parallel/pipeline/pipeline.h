#pragma once

#include "parallel/config.h"

namespace braid {

// The model is cut into stages * chunks parts, which are dealt to the stages in turn. So with
// several chunks, activations go round a ring.
struct Pipeline {
  PipelineSchedule schedule = PipelineSchedule::one_forward_one_backward;
  int stages = 1;
  int chunks = 1;
  bool overlap = true;

  // A lone stage has no bubble to shrink, so it takes one micro-batch at a time whatever is asked.
  static Pipeline of(const ParallelConfig& config, int stages) {
    if (stages == 1) return {};
    return {config.schedule, stages, static_cast<int>(config.chunks), config.overlap};
  }

  // Whether weight gradients are actions of their own.
  bool defers_wgrad() const { return schedule == PipelineSchedule::zero_bubble; }

  int virtual_stages() const { return stages * chunks; }
  int virtual_stage(int stage, int chunk) const { return chunk * stages + stage; }
};

}  // namespace braid
