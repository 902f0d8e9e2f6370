#pragma once

#include "runtime/config/changes.h"

namespace braid {

// How a job took up a checkpoint, for the record.
struct ResumeInfo {
  std::string folder;
  bool is_own = true;  // or else it is checkpoint.from
  std::vector<Change> changes;
  std::vector<std::string> skipped;  // a sentence for each
  double seconds = 0;
  int64_t bytes_read = 0;  // by rank 0
};

}  // namespace braid
