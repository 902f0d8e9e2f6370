#pragma once

#include <filesystem>
#include <optional>

#include "parallel/comm/flight_recorder.h"
#include "utils/progress_bar.h"
#include "utils/unique_fd.h"

namespace braid {

// For long work at start-up that one process does for all the ranks and jobs that need it, such as
// filling a cache. The holder's progress counts as that of those who wait, so a watchdog ends their
// job only if the holder hangs. Since nothing can be saved yet, SIGTERM ends either at once.
class WorkLock {
 public:
  // Waits for its turn. `doing` is as "preparing 'a.txt'". Without a file, or where the file system
  // has no locks, the turn comes at once. `flight_recorder` may be null.
  WorkLock(const std::optional<std::filesystem::path>& file, const std::string& doing,
           FlightRecorder* recorder);

  // If not, others may be at the same work.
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
