#pragma once

#include <functional>

#include "parallel/comm/flight_snapshot.h"
#include "runtime/bootstrap/attempt.h"
#include "runtime/bootstrap/failure.h"

namespace braid {

// What a rank says when the roll is called.
struct RankDump {
  FlightSnapshot where;
  std::string comm_error;  // the error, if one of its operations has failed
};

// By rank; absent for those that did not answer.
using RankDumps = std::vector<std::optional<RankDump>>;

using ProcessesOf = std::function<std::vector<RankProcess>(const std::vector<int>& ranks)>;

// Says who has stopped a job, and who is merely waiting. At least one rank has answered.
Failure diagnose_hang(const RankDumps& dumps, Topology topology, double timeout_seconds,
                      const ProcessesOf& processes);

}  // namespace braid
