#pragma once

#include <atomic>

#include "runtime/checkpoint/control_votes.h"

namespace braid {

// Save and stop requests, set by the HTTP thread and taken by the trainer's.
struct ControlRequests {
  std::atomic<bool> save = false;
  std::atomic<bool> stop = false;

  ControlVotes take() { return {save.exchange(false), stop.exchange(false)}; }
};

}  // namespace braid
