#pragma once

#include <optional>

#include "parallel/pipeline/action.h"

namespace braid::test {

// By stage and action: the tick at which a computation begins.
using Starts = std::vector<std::vector<int64_t>>;

// A forward takes one, and so does each half of a backward.
int64_t ticks_of(const Action& action);

// Plays the stages' lists with transfers that take no time. As under NCCL, no send is buffered,
// there are no tags, and a stage's exchanges run one at a time. With `overlap` a stage waits where
// the executor does, and without it for each exchange at once. Returns nothing if the stages
// deadlock, and throws std::logic_error if a message is lost or arrives in another's place.
std::optional<Starts> replay(const std::vector<Schedule>& schedules, bool overlap);

}  // namespace braid::test
