#pragma once

#include <functional>

#include "parallel/comm/flight_snapshot.h"
#include "runtime/bootstrap/attempt.h"
#include "runtime/bootstrap/failure.h"

namespace braid {

// A rank's flight recorder dump.
struct RankDump {
  FlightSnapshot where;
  std::string comm_error;  // set if one of its operations has failed
};

// By rank; empty for ranks that posted none.
using RankDumps = std::vector<std::optional<RankDump>>;

using ProcessesOf = std::function<std::vector<RankProcess>(const std::vector<int>& ranks)>;

// Finds the ranks that caused a hang, from the wait-for graph. Needs at least one dump.
Failure diagnose_hang(const RankDumps& dumps, Topology topology, double timeout_seconds,
                      const ProcessesOf& processes);

}  // namespace braid
