#include "runtime/plan/schedule_shelf.h"

#include "parallel/pipeline/compute_order.h"

namespace braid {

int64_t like_but_fewer(const Pipeline& pipeline, int64_t micro_batches) {
  const int64_t left_over = micro_batches % pipeline.stages;
  return std::min(std::max<int64_t>(left_over, 4) * pipeline.stages + left_over, micro_batches);
}

const std::vector<Schedule>& ScheduleShelf::schedules(const Pipeline& pipeline,
                                                      int64_t micro_batches) {
  constexpr int64_t kMostPassesKept = 1 << 20;  // about 200 MB
  passes_given_ += micro_batches * pipeline.parts();
  const Shape shape = shape_of(pipeline, micro_batches);
  if (const auto found = schedules_.find(shape); found != schedules_.end()) return found->second;
  if (passes_kept_ > kMostPassesKept) {
    schedules_.clear();
    passes_kept_ = 0;
  }
  passes_kept_ += micro_batches * pipeline.parts();
  return schedules_[shape] = training_schedules(pipeline, micro_batches);
}

const std::vector<int64_t>& ScheduleShelf::in_flight(const Pipeline& pipeline,
                                                     int64_t micro_batches) {
  std::vector<int64_t>& counts = in_flight_[shape_of(pipeline, micro_batches)];
  if (!counts.empty()) return counts;
  if (pipeline.schedule == PipelineSchedule::gpipe)
    return counts = std::vector(pipeline.parts(), micro_batches);
  counts.resize(pipeline.parts());
  micro_batches = like_but_fewer(pipeline, micro_batches);
  const Schedule forwards = forward_order(pipeline, micro_batches);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    const int64_t lead = forward_lead(pipeline, stage, micro_batches);
    for (int64_t i = 0; i <= lead && i < std::ssize(forwards); ++i)
      ++counts[pipeline.part(stage, forwards[i].chunk)];
  }
  return counts;
}

}  // namespace braid
