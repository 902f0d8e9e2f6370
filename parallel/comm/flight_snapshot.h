#pragma once

#include <map>
#include <string>
#include <vector>

#include "parallel/comm/topology.h"

namespace braid {

// Operations that match across ranks by sequence number: a group's collectives, or the messages in
// one direction between a rank and a peer.
struct OpSequence {
  enum class Way : uint8_t { all, to, from };

  Axis axis = Axis::world;
  Way way = Way::all;
  int peer = 0;  // global rank

  auto operator<=>(const OpSequence&) const = default;
};

// An operation, and its number (from 1) in each sequence that it uses.
struct RecordedOp {
  std::string operation;
  std::vector<std::pair<OpSequence, int64_t>> numbers;
};

// A FlightRecorder's state. On a GPU it follows the device, which may be far behind the host.
struct FlightSnapshot {
  int64_t step = 0;   // 0 before the first
  std::string doing;  // as in "loading data"
  std::map<OpSequence, int64_t> entered;
  std::vector<RecordedOp> waits;  // the rank may be in any of these
  bool awaits_others = false;     // outside any operation
  std::string stalled_task;       // the longest-stalled Task of another thread
  double task_stall_seconds = 0;
};

}  // namespace braid
