#pragma once

#include <atomic>

#include "runtime/checkpoint/wishes.h"

namespace braid {

// What the monitor's thread has been asked for, until the trainer's takes it.
struct Requests {
  std::atomic<bool> save = false;
  std::atomic<bool> stop = false;

  Wishes take() { return {save.exchange(false), stop.exchange(false)}; }
};

}  // namespace braid
