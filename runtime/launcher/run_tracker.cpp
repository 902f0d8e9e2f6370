#include "runtime/launcher/run_tracker.h"

#include "runtime/launch/environment.h"
#include "runtime/monitor/run_files.h"
#include "utils/files.h"
#include "utils/patience.h"

namespace braid {
namespace {

constexpr double kSecondsToLook = 1;

struct Sighting {
  std::optional<HeldRun> held;
  std::string name;
  uint64_t lock_inode;
};

// Ranks in a container may have a folder that the launcher cannot see.
Sighting look_for(Sighting last) {
  try {
    if (!last.held && is_present(std::filesystem::path(last.name) / kLockName))
      last.held.emplace(last.name);
    if (!last.held) return last;
    const bool is_ours = !last.held->is_lost() && last.held->lock_inode() == last.lock_inode;
    last.name = is_ours ? last.held->name() : "";
    return last;
  } catch (const std::system_error&) {
    return last;
  }
}

}  // namespace

void RunTracker::hold(const std::string& folder, uint64_t lock_inode) {
  if (folder != name_) first_name_ = name_ = folder;
  lock_inode_ = lock_inode;
  held_.reset();
  look();
}

void RunTracker::look() {
  if (name_.empty() || is_looking_->exchange(true)) return;
  auto sighting = run_or_abandon(kSecondsToLook,
                                 [last = Sighting{held_, name_, lock_inode_}, flag = is_looking_] {
                                   Sighting now = look_for(last);
                                   *flag = false;
                                   return now;
                                 });
  if (!sighting.valid()) return;
  Sighting now = sighting.get();
  held_ = std::move(now.held);
  name_ = std::move(now.name);
}

Variables RunTracker::variables() const {
  if (name_ == first_name_) return {};
  return {{kRunWasVariable, first_name_}, {kRunIsVariable, name_}};
}

}  // namespace braid
