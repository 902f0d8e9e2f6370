#include "runtime/launcher/descendants.h"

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
#include <thread>

#include "runtime/launch/environment.h"
#include "runtime/launch/stop_signal.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr int kRoundsOfKilling = 500;
constexpr std::chrono::milliseconds kBetweenKillings{10};

struct ProcessFacts {
  pid_t pid = 0;
  char state = 'X';
  pid_t parent = 0;
  pid_t session = 0;
};

ProcessFacts facts_of_process(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(concat("/proc/", pid, "/stat")), line, '\0');
  ProcessFacts facts{pid};
  pid_t group = 0;
  // The name, before the last bracket, may hold any character.
  std::istringstream(line.substr(line.rfind(')') + 1)) >> facts.state >> facts.parent >> group >>
      facts.session;
  return facts;
}

uint64_t signal_mask(pid_t pid, std::string_view name) {
  std::ifstream status(concat("/proc/", pid, "/status"));
  uint64_t mask = 0;
  for (std::string word; status >> word && word != name;) {
  }
  status >> std::hex >> mask;
  return mask;
}

bool is_in_mask(uint64_t mask, int signal) { return (mask >> (signal - 1) & 1) != 0; }

bool is_child(const ProcessFacts& facts) { return facts.parent == getpid(); }

using IsRoot = std::function<bool(const ProcessFacts&)>;

// Those that `is_root` picks, and all below them.
std::vector<ProcessFacts> family_of(const IsRoot& is_root) {
  std::vector<ProcessFacts> family;
  std::multimap<pid_t, ProcessFacts> others;  // by parent
  std::error_code ignored;
  for (const std::filesystem::path& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.filename().c_str(), nullptr, 10));
    if (pid <= 0 || pid == getpid()) continue;
    const ProcessFacts facts = facts_of_process(pid);
    if (is_root(facts)) {
      family.push_back(facts);
    } else {
      others.emplace(facts.parent, facts);
    }
  }
  for (size_t i = 0; i < family.size(); ++i) {
    const auto [begin, end] = others.equal_range(family[i].pid);
    std::for_each(begin, end, [&](const auto& child) { family.push_back(child.second); });
  }
  return family;
}

// Again and again, since any of them may be starting another.
void kill_family(const IsRoot& is_root) {
  for (int round = 0; round < kRoundsOfKilling; ++round) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    const std::vector<ProcessFacts> family = family_of(is_root);
    const auto is_dead = [](const ProcessFacts& facts) {
      return facts.state == 'Z' && !is_child(facts);
    };
    for (const ProcessFacts& facts : family) kill(facts.pid, SIGKILL);
    if (std::ranges::all_of(family, is_dead)) return;
    std::this_thread::sleep_for(kBetweenKillings);
  }
}

bool has_in_environment(pid_t pid, const std::string& wanted) {
  std::ifstream entries(concat("/proc/", pid, "/environ"));
  for (std::string entry; std::getline(entries, entry, '\0');) {
    if (entry == wanted) return true;
  }
  return false;
}

// It leaves the launcher's session and takes another name, so as not to be killed along with it.
[[noreturn]] void keep(int line, const std::filesystem::path& folder) {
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
    if (leader == 0) _exit(0);  // the launcher has seen to it all
    if (leader > 0) sessions.insert(leader);
    if (leader < 0) sessions.erase(-leader);
  }
  const std::string mark = concat(kLauncherFolderVariable, '=', folder.string());
  kill_family([&](const ProcessFacts& facts) {
    return sessions.contains(facts.session) || has_in_environment(facts.pid, mark);
  });
  std::error_code ignored;
  remove_all(folder, ignored);
  _exit(0);
}

void tell(const Descriptor& line, pid_t word) {
  send(line.get(), &word, sizeof word, MSG_NOSIGNAL);
}

}  // namespace

bool is_suspended(pid_t pid) { return facts_of_process(pid).state == 'T'; }

bool has_stop_signal_pending(pid_t pid) {
  const uint64_t pending = signal_mask(pid, "ShdPnd:");
  return std::ranges::any_of(kStopSignals, [&](int signal) { return is_in_mask(pending, signal); });
}

bool ignores_signal(pid_t pid, int signal) {
  return is_in_mask(signal_mask(pid, "SigIgn:"), signal);
}

Keeper::Keeper(const std::filesystem::path& folder) {
  for (const ProcessFacts& facts : family_of(is_child)) spared_.insert(facts.pid);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  line_ = Descriptor(ends[0]);
  // Two forks, so that the launcher's children are its ranks and nothing else.
  const pid_t middle = fork();
  if (middle == 0) {
    if (fork() == 0) keep(ends[1], folder);
    _exit(0);
  }
  close(ends[1]);
  if (middle > 0) waitpid(middle, nullptr, 0);
  pid_t keeper = 0;
  if (read(line_.get(), &keeper, sizeof keeper) != sizeof keeper)
    throw std::runtime_error("cannot start a process");
  spared_.insert(keeper);  // in a container this is process 1, and so its parent
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Keeper::~Keeper() {
  end_descendants();
  tell(line_, 0);
  char nothing = 0;
  [[maybe_unused]] const ssize_t at_its_end = read(line_.get(), &nothing, 1);
}

void Keeper::note_session(pid_t leader) const { tell(line_, leader); }

void Keeper::forget_session(pid_t leader) const { tell(line_, -leader); }

void Keeper::end_descendants() const {
  kill_family(
      [&](const ProcessFacts& facts) { return is_child(facts) && !spared_.contains(facts.pid); });
}

}  // namespace braid
