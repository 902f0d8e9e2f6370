#pragma once

#include "parallel/config.h"

namespace braid {

// A pipeline's shape. The model is cut into stages * chunks virtual stages, assigned round-robin,
// as in Megatron's interleaved schedule. With several chunks the stages form a ring.
struct Pipeline {
  PipelineSchedule schedule = PipelineSchedule::one_forward_one_backward;
  int stages = 1;
  int chunks = 1;
  bool overlap = true;

  // A single stage has no bubble, so it ignores the schedule and runs one micro-batch at a time.
  static Pipeline of(const ParallelConfig& config, int stages) {
    if (stages == 1) return {};
    return {config.schedule, stages, static_cast<int>(config.chunks), config.overlap};
  }

  bool defers_wgrad() const { return schedule == PipelineSchedule::zero_bubble; }

  int virtual_stages() const { return stages * chunks; }
  int virtual_stage(int stage, int chunk) const { return chunk * stages + stage; }
};

}  // namespace braid
