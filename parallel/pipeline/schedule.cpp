#include "parallel/pipeline/schedule.h"

#include <algorithm>

namespace braid {
namespace {

void add_forward(Schedule& schedule, Share stage, int64_t micro_batch) {
  if (!stage.is_first()) schedule.push_back({Action::Kind::receive_activation, micro_batch});
  schedule.push_back({Action::Kind::forward, micro_batch});
  if (!stage.is_last()) schedule.push_back({Action::Kind::send_activation, micro_batch});
}

void add_backward(Schedule& schedule, Share stage, int64_t micro_batch) {
  if (!stage.is_last()) schedule.push_back({Action::Kind::receive_gradient, micro_batch});
  schedule.push_back({Action::Kind::backward, micro_batch});
  if (!stage.is_first()) schedule.push_back({Action::Kind::send_gradient, micro_batch});
}

}  // namespace

Schedule training_schedule(PipelineSchedule kind, Share stage, int64_t micro_batches) {
  // The two differ only in how far the forwards run ahead of the backwards.
  const int64_t lead = kind == PipelineSchedule::gpipe
                           ? micro_batches
                           : std::min<int64_t>(stage.count - 1 - stage.index, micro_batches);
  Schedule schedule;
  for (int64_t turn = 0; turn < micro_batches + lead; ++turn) {
    if (turn < micro_batches) add_forward(schedule, stage, turn);
    if (turn >= lead) add_backward(schedule, stage, turn - lead);
  }
  return schedule;
}

Schedule evaluation_schedule(Share stage, int64_t micro_batches) {
  Schedule schedule;
  for (int64_t i = 0; i < micro_batches; ++i) add_forward(schedule, stage, i);
  return schedule;
}

}  // namespace braid
