#include "runtime/launch/worker.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "utils/error.h"

namespace braid {
namespace {

std::vector<std::string> environment_with(const Variables& variables) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(concat(name, '=', value));
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string entry = *inherited;
    if (!variables.contains(entry.substr(0, entry.find('=')))) entries.push_back(entry);
  }
  return entries;
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The launcher has threads, so nothing here may allocate or lock.
[[noreturn]] void become(char** arguments, char** environment, pid_t launcher, int error_pipe) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  signal(SIGPIPE, SIG_DFL);
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == launcher) execvpe(arguments[0], arguments, environment);
  const int code = errno;
  [[maybe_unused]] const ssize_t written = write(error_pipe, &code, sizeof code);
  _exit(kExitFailed);
}

}  // namespace

Worker::Worker(const std::vector<std::string>& command, const Variables& variables) {
  std::vector<std::string> words = command;
  std::vector<std::string> entries = environment_with(variables);
  std::vector<char*> arguments = c_strings(words);
  std::vector<char*> environment = c_strings(entries);

  // A successful exec closes the pipe, and a failed one sends its errno.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "pipe");
  const pid_t launcher = getpid();
  pid_ = fork();
  if (pid_ == 0) become(arguments.data(), environment.data(), launcher, ends[1]);
  int code = errno;
  close(ends[1]);
  const bool exec_failed = pid_ > 0 && read(ends[0], &code, sizeof code) > 0;
  close(ends[0]);
  if (pid_ < 0) throw std::system_error(code, std::generic_category(), "starting a rank");
  if (exec_failed) {
    kill_and_reap();
    throw InputError("cannot run '", command.front(), "': ", errno_text(code));
  }
}

Worker::~Worker() { kill_and_reap(); }

std::optional<Ending> Worker::ending() const {
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
  if (info.si_pid == 0) return {};
  return info.si_code == CLD_EXITED ? Ending{.status = info.si_status}
                                    : Ending{.signal = info.si_status};
}

void Worker::signal_group(int signal) const { kill(-pid_, signal); }

void Worker::kill_and_reap() const {
  signal_group(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace braid
