#include "runtime/launcher/process_reaper.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <thread>

#include "runtime/bootstrap/environment.h"
#include "runtime/bootstrap/stop_signal.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr int kKillRounds = 500;
constexpr std::chrono::milliseconds kKillInterval{10};

struct ProcStat {
  pid_t pid = 0;
  char state = 'X';
  pid_t parent = 0;
  pid_t session = 0;
};

ProcStat read_proc_stat(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(concat("/proc/", pid, "/stat")), line, '\0');
  ProcStat process{pid};
  pid_t group = 0;
  // The name, before the last bracket, may hold any character.
  std::istringstream(line.substr(line.rfind(')') + 1)) >> process.state >> process.parent >>
      group >> process.session;
  return process;
}

// Whether the signal mask `name`, in /proc/PID/status, has any of `signals`.
bool is_in_mask(pid_t pid, std::string_view name, std::span<const int> signals) {
  std::ifstream status(concat("/proc/", pid, "/status"));
  uint64_t mask = 0;
  for (std::string word; status >> word && word != name;) {
  }
  status >> std::hex >> mask;
  return std::ranges::any_of(signals, [&](int signal) { return (mask >> (signal - 1) & 1) != 0; });
}

bool is_child(const ProcStat& process) { return process.parent == getpid(); }

using IsRoot = std::function<bool(const ProcStat&)>;

// The processes that `is_root` selects, and their descendants.
std::vector<ProcStat> process_tree(const IsRoot& is_root) {
  std::vector<ProcStat> tree;
  std::multimap<pid_t, ProcStat> others;  // by parent
  std::error_code ignored;
  for (const std::filesystem::path& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.filename().c_str(), nullptr, 10));
    if (pid <= 0 || pid == getpid()) continue;
    const ProcStat process = read_proc_stat(pid);
    if (is_root(process)) {
      tree.push_back(process);
    } else {
      others.emplace(process.parent, process);
    }
  }
  for (size_t i = 0; i < tree.size(); ++i) {
    const auto [begin, end] = others.equal_range(tree[i].pid);
    std::for_each(begin, end, [&](const auto& child) { tree.push_back(child.second); });
  }
  return tree;
}

// Repeats, since any of them may be forking.
void kill_tree(const IsRoot& is_root) {
  for (int round = 0; round < kKillRounds; ++round) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    const std::vector<ProcStat> tree = process_tree(is_root);
    const auto is_dead = [](const ProcStat& process) {
      return process.state == 'Z' && !is_child(process);
    };
    for (const ProcStat& process : tree) kill(process.pid, SIGKILL);
    if (std::ranges::all_of(tree, is_dead)) return;
    std::this_thread::sleep_for(kKillInterval);
  }
}

bool has_in_environment(pid_t pid, const std::string& wanted) {
  std::ifstream entries(concat("/proc/", pid, "/environ"));
  for (std::string entry; std::getline(entries, entry, '\0');) {
    if (entry == wanted) return true;
  }
  return false;
}

// The helper takes its own session and name, so that it is not killed with the launcher.
[[noreturn]] void run_reaper(int line, const std::filesystem::path& folder) {
  setsid();
  prctl(PR_SET_NAME, "rank-keeper");
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
    std::signal(signal, SIG_IGN);
  dup2(line, STDIN_FILENO);
  closefrom(STDOUT_FILENO);
  const pid_t own = getpid();
  send(STDIN_FILENO, &own, sizeof own, MSG_NOSIGNAL);
  std::set<pid_t> sessions;
  for (pid_t leader = 0; read(STDIN_FILENO, &leader, sizeof leader) == sizeof leader;) {
    if (leader == 0) _exit(0);  // the launcher has cleaned up
    if (leader > 0) sessions.insert(leader);
    if (leader < 0) sessions.erase(-leader);
  }
  const std::string mark = concat(kLauncherFolderVariable, '=', folder.string());
  kill_tree([&](const ProcStat& process) {
    return sessions.contains(process.session) || has_in_environment(process.pid, mark);
  });
  std::error_code ignored;
  remove_all(folder, ignored);
  _exit(0);
}

void send_pid(const UniqueFd& line, pid_t word) {
  send(line.get(), &word, sizeof word, MSG_NOSIGNAL);
}

}  // namespace

bool is_suspended(pid_t pid) { return read_proc_stat(pid).state == 'T'; }

bool has_stop_signal_pending(pid_t pid) { return is_in_mask(pid, "ShdPnd:", kStopSignals); }

bool ignores_signal(pid_t pid, int signal) { return is_in_mask(pid, "SigIgn:", {&signal, 1}); }

ProcessReaper::ProcessReaper(const std::filesystem::path& folder) {
  for (const ProcStat& process : process_tree(is_child)) spared_.insert(process.pid);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  socket_ = UniqueFd(ends[0]);
  // Two forks, so that the launcher's children are its ranks and nothing else.
  const pid_t middle = fork();
  if (middle == 0) {
    if (fork() == 0) run_reaper(ends[1], folder);
    _exit(0);
  }
  close(ends[1]);
  if (middle > 0) waitpid(middle, nullptr, 0);
  pid_t reaper = 0;
  if (read(socket_.get(), &reaper, sizeof reaper) != sizeof reaper)
    throw std::runtime_error("cannot start a process");
  spared_.insert(reaper);  // as PID 1 of a container, the launcher adopts it
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

ProcessReaper::~ProcessReaper() {
  kill_descendants();
  send_pid(socket_, 0);
  char nothing = 0;
  [[maybe_unused]] const ssize_t at_its_end = read(socket_.get(), &nothing, 1);
}

void ProcessReaper::add_session(pid_t leader) const { send_pid(socket_, leader); }

void ProcessReaper::remove_session(pid_t leader) const { send_pid(socket_, -leader); }

void ProcessReaper::kill_descendants() const {
  kill_tree(
      [&](const ProcStat& process) { return is_child(process) && !spared_.contains(process.pid); });
}

}  // namespace braid
