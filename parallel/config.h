#pragma once

#include <cstdint>

namespace braid {

enum class PipelineSchedule : uint8_t { gpipe, one_forward_one_backward };
enum class StagePartition : uint8_t { balanced, uniform };

struct ParallelConfig {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  PipelineSchedule schedule = PipelineSchedule::one_forward_one_backward;
  bool overlap = true;
  double bucket_mib = 128;
  StagePartition partition = StagePartition::balanced;
};

}  // namespace braid
