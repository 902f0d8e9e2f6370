#pragma once

#include "parallel/pipeline/action.h"
#include "parallel/pipeline/pipeline.h"

// Each stage's actions, by stage.
//
// The stages' compute is played out on one clock, and each message is stamped with the moment that
// it is ready. Both of its ends post it at that moment. So all stages post in one common order, and
// none can deadlock, whatever the real costs are and even if no send is buffered.
//
// With overlap, a message that becomes ready during a computation is posted ahead of it.
namespace braid {

std::vector<Schedule> training_schedules(const Pipeline& pipeline, int64_t micro_batches);

// Forward only.
std::vector<Schedule> evaluation_schedules(const Pipeline& pipeline, int64_t micro_batches);

}  // namespace braid
