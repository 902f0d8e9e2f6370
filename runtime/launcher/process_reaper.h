#pragma once

#include <sys/types.h>

#include <filesystem>
#include <set>

#include "utils/unique_fd.h"

namespace braid {

// Whether a signal has suspended the process.
bool is_suspended(pid_t pid);

// Whether it has a blocked stop signal pending, as `braid train` does until it has saved.
bool has_stop_signal_pending(pid_t pid);

bool ignores_signal(pid_t pid, int signal);

// Ensures that no descendant outlives this process, which becomes a child subreaper. If it is
// killed, a helper process kills them, finding them by session and by kLauncherFolderVariable.
class ProcessReaper {
 public:
  // `folder` is that variable's value, and is removed too. Call before any thread is started.
  explicit ProcessReaper(const std::filesystem::path& folder);
  ProcessReaper(const ProcessReaper&) = delete;
  ProcessReaper& operator=(const ProcessReaper&) = delete;
  ~ProcessReaper();

  // Remove a session once it is empty, since its id may then be reused.
  void add_session(pid_t leader) const;
  void remove_session(pid_t leader) const;

  // Kills and reaps all descendants. Gives up after some seconds on one stuck in the kernel.
  void kill_descendants() const;

 private:
  UniqueFd socket_;
  std::set<pid_t> spared_;  // children from before the exec, such as a shell's `>(tee log)`
};

}  // namespace braid
