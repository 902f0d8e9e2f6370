#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace braid {

// The result of one save, for rank 0 to report.
struct SaveOutcome {
  int64_t step = 0;
  std::filesystem::path folder;
  int64_t bytes = 0;
  double stall_seconds = 0;  // the longest that any rank's training was blocked
  double seconds = 0;        // in all

  // If not empty, nothing was saved, and of the fields above only `step` is valid.
  std::string failure;
  int failed_rank = 0;

  std::vector<int64_t> pruned;        // steps
  std::vector<std::string> warnings;  // about a save that succeeded
};

}  // namespace braid
