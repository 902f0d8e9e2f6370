#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace braid {

struct SaveOutcome {
  int64_t step = 0;
  std::filesystem::path folder;
  int64_t bytes = 0;
  double stall_seconds = 0;  // the longest that any rank's training stood still for it
  double seconds = 0;        // in all

  // If not empty, nothing was saved, and only `step` above means anything.
  std::string failure;
  int failed_rank = 0;

  std::vector<int64_t> pruned;        // steps
  std::vector<std::string> warnings;  // it was saved all the same
};

}  // namespace braid
