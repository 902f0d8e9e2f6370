#pragma once

#include <map>
#include <string>
#include <vector>

#include "parallel/comm/topology.h"

namespace braid {

// A series of operations that match by order: a group's collectives, or the messages in one
// direction between a rank and a peer.
struct OpSequence {
  enum class Way : uint8_t { all, to, from };

  Axis axis = Axis::world;
  Way way = Way::all;
  int peer = 0;  // its rank in the job

  auto operator<=>(const OpSequence&) const = default;
};

// An operation, and its number (from 1) in each lane that it uses.
struct RecordedOp {
  std::string operation;
  std::vector<std::pair<OpSequence, int64_t>> numbers;
};

// Where a rank is. On a GPU it is where the device is, which may be far behind the host.
struct FlightSnapshot {
  int64_t step = 0;   // 0 before the first
  std::string doing;  // as in "loading data"
  std::map<OpSequence, int64_t> entered;
  std::vector<RecordedOp> waits;  // it may be in any of these
  bool awaits_others = false;     // outside any operation
  std::string stalled_task;       // of another thread's, the one that has stood still longest
  double task_stall_seconds = 0;
};

}  // namespace braid
