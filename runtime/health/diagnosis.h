#pragma once

#include <functional>

#include "parallel/whereabouts.h"
#include "runtime/launch/attempt.h"
#include "runtime/launch/failure.h"

namespace braid {

// What a rank says when the roll is called.
struct RollAnswer {
  Whereabouts where;
  std::string lost_contact;  // the error, if one of its operations has failed
};

// By rank; absent for those that did not answer.
using RollAnswers = std::vector<std::optional<RollAnswer>>;

using ProcessesOf = std::function<std::vector<RankProcess>(const std::vector<int>& ranks)>;

// Says who has stopped a job, and who is merely waiting. At least one rank has answered.
Failure diagnose(const RollAnswers& answers, Topology topology, double timeout_seconds,
                 const ProcessesOf& processes);

}  // namespace braid
