#pragma once

#include "runtime/monitor/console.h"
#include "runtime/monitor/run_folder.h"

namespace braid {

// Where a job's progress goes. Rank 0 has the only one.
struct Reporter {
  RunFolder folder;
  Console console;
};

}  // namespace braid
