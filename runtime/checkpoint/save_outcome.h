#pragma once

#include <filesystem>
#include <string>

namespace braid {

struct SaveOutcome {
  int64_t step = 0;
  std::filesystem::path folder;
  int64_t bytes = 0;
  double held_seconds = 0;  // the longest that any rank's training stood still for it
  double seconds = 0;       // until it had its name

  // If not empty, nothing was saved, and only `step` above means anything.
  std::string failure;
  int failed_rank = 0;

  std::string pruning_failure;  // it was saved all the same
};

}  // namespace braid
