#pragma once

#include <atomic>

#include "runtime/checkpoint/run_handle.h"
#include "runtime/launcher/worker.h"

namespace braid {

// Holds the ranks' run folder from one generation to the next, so that neither a restart nor a
// failure's record goes to another run that has taken its name. A hung disk does not hold it up.
class RunTracker {
 public:
  // Call when a generation first tells of its folder, by an absolute path.
  void hold(const std::string& folder, uint64_t lock_inode);

  // Call often.
  void refresh();

  // Where the folder was last seen. Empty before any is told of, and once it has been deleted.
  const std::string& name() const { return name_; }

  bool is_renamed() const { return !name_.empty() && name_ != first_name_; }

  // What a new generation's ranks need to find it.
  EnvVars variables() const;

 private:
  std::string first_name_;
  std::string name_;
  uint64_t lock_inode_ = 0;
  std::optional<RunHandle> held_;
  std::shared_ptr<std::atomic<bool>> is_refreshing_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace braid
