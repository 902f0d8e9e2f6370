#pragma once

#include "runtime/config/changes.h"

namespace braid {

// How a job resumed from a checkpoint, for its log.
struct ResumeInfo {
  std::string folder;
  bool is_own = true;  // false: from checkpoint.from
  std::vector<Change> changes;
  std::vector<std::string> skipped;  // why each bad checkpoint was skipped
  double seconds = 0;
  int64_t bytes_read = 0;  // by rank 0
};

}  // namespace braid
