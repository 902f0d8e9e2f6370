#pragma once

#include <sys/types.h>

#include <filesystem>
#include <set>

#include "utils/unique_fd.h"

namespace braid {

// Whether a signal has suspended the process.
bool is_suspended(pid_t pid);

// Whether it holds a stop signal back, as `braid train` does until it has saved.
bool has_stop_signal_pending(pid_t pid);

bool ignores_signal(pid_t pid, int signal);

// Sees to it that no process that this one starts, or that those start, outlives it. While it
// lives, orphans become its children. If it is killed, a small process that waits for just that
// finds them: by their sessions, and by kLauncherFolderVariable in their environments.
class ProcessReaper {
 public:
  // `folder` is that variable's value, and is removed too. Call before any thread is started.
  explicit ProcessReaper(const std::filesystem::path& folder);
  ProcessReaper(const ProcessReaper&) = delete;
  ProcessReaper& operator=(const ProcessReaper&) = delete;
  ~ProcessReaper();

  // A session must be forgotten once it is empty, since its number may then pass to another.
  void add_session(pid_t leader) const;
  void remove_session(pid_t leader) const;

  // Kills and reaps them all. It gives up after some seconds on one that is stuck in the kernel.
  void kill_descendants() const;

 private:
  UniqueFd socket_;
  std::set<pid_t> spared_;  // children from before the exec, such as a shell's `>(tee log)`
};

}  // namespace braid
