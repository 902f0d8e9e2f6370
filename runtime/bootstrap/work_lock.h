#pragma once

#include <filesystem>
#include <optional>

#include "parallel/comm/flight_recorder.h"
#include "utils/progress_bar.h"
#include "utils/unique_fd.h"

namespace braid {

// A file lock for long start-up work, such as filling a cache, that one process does for all ranks
// and jobs. The holder's progress counts as the waiters', so their watchdog fires only if the
// holder hangs. Nothing can be saved yet, so SIGTERM ends holder and waiters at once.
class WorkLock {
 public:
  // Blocks until it has the lock. `doing` reads like "preparing 'a.txt'". Returns at once without a
  // file, or if the file system has no locks. `recorder` may be null.
  WorkLock(const std::optional<std::filesystem::path>& file, const std::string& doing,
           FlightRecorder* recorder);

  // If false, other processes may be doing the same work.
  bool is_exclusive() const { return is_exclusive_; }

  void advance(int64_t done, int64_t total);
  void finish(int64_t total) const { bar_.finish(total); }

 private:
  bool acquire(const std::string& doing, FlightRecorder* recorder) const;

  UniqueFd file_;
  bool is_exclusive_;
  ProgressBar bar_;
  std::optional<FlightRecorder::Task> task_;
};

}  // namespace braid
