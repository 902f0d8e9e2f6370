#pragma once

#include <atomic>

#include "runtime/checkpoint/control_votes.h"

namespace braid {

// What the monitor's thread has been asked for, until the trainer's takes it.
struct ControlRequests {
  std::atomic<bool> save = false;
  std::atomic<bool> stop = false;

  ControlVotes take() { return {save.exchange(false), stop.exchange(false)}; }
};

}  // namespace braid
