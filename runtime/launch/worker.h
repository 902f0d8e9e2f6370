#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace braid {

using Variables = std::map<std::string, std::string>;

// How a process ended: by `signal` or, if that is 0, with `status`.
struct Ending {
  int status = 0;
  int signal = 0;

  bool failed() const { return status != 0 || signal != 0; }
};

// A child process that leads a session of its own. It is killed if the thread that started it dies,
// and its whole process group is killed when this object goes.
class Worker {
 public:
  // `variables` are added to this process's. Throws InputError if the program cannot be started.
  Worker(const std::vector<std::string>& command, const Variables& variables);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  pid_t pid() const { return pid_; }

  // Absent while it runs. The process is not reaped, so its number cannot pass to another group.
  std::optional<Ending> ending() const;

  void signal_group(int signal) const;

 private:
  void kill_and_reap() const;

  pid_t pid_ = 0;
};

}  // namespace braid
