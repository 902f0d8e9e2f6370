#include "runtime/launch/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <iostream>
#include <tuple>

#include "runtime/launch/environment.h"
#include "runtime/launch/error_report.h"
#include "runtime/launch/worker.h"
#include "utils/error.h"
#include "utils/files.h"
#include "utils/host.h"

namespace braid {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kGraceBeforeKill{10};
constexpr int kSignalStatus = 128;  // a shell's: plus the signal's number

struct Failure {
  int rank;
  pid_t pid;
  Ending ending;
  std::optional<ErrorReport> report;

  bool is_bad_input() const { return ending.status == kExitBadInput; }
  bool is_early_stop() const { return ending.status == kExitRunAgain; }
};

Variables rank_variables(const LaunchPlan& plan, int rank,
                         const std::filesystem::path& error_file) {
  const std::string index = std::to_string(rank);
  const std::string count = std::to_string(plan.ranks);
  Variables variables{{"RANK", index},
                      {"LOCAL_RANK", index},
                      {"ROLE_RANK", index},
                      {"GROUP_RANK", "0"},
                      {"WORLD_SIZE", count},
                      {"LOCAL_WORLD_SIZE", count},
                      {"ROLE_WORLD_SIZE", count},
                      {"GROUP_WORLD_SIZE", "1"},
                      {"ROLE_NAME", "default"},
                      {"MASTER_ADDR", plan.store_host},
                      {"MASTER_PORT", std::to_string(plan.store_port)},
                      {"TORCHELASTIC_RESTART_COUNT", "0"},
                      {"TORCHELASTIC_MAX_RESTARTS", "0"},
                      {"TORCHELASTIC_RUN_ID", "none"},
                      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                      {"TORCHELASTIC_ERROR_FILE", error_file},
                      {"TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT"},
                      {kLauncherReportsVariable, "1"}};
  const auto default_to_one = [&](const char* name) {
    variables[name] = environment_variable(name).value_or("1");
  };
  variables[kLaunchTimeVariable] =
      environment_variable(kLaunchTimeVariable).value_or(fixed(process_start_time(), 3));
  default_to_one("TORCH_NCCL_ASYNC_ERROR_HANDLING");
  if (plan.ranks > 1) default_to_one("OMP_NUM_THREADS");
  return variables;
}

std::vector<std::string> rank_command(std::vector<std::string> command, int rank) {
  constexpr std::string_view kMark = "${local_rank}";
  for (std::string& word : command) {
    for (size_t at = word.find(kMark); at != std::string::npos; at = word.find(kMark, at)) {
      word.replace(at, kMark.size(), std::to_string(rank));
    }
  }
  return command;
}

// When one rank dies its peers lose their connections and fail too, and any of them may be seen
// first. Such victims always leave a report, and a later one. So: bad input, then whoever ended
// without a word, then the earliest report. A stop is the cause only if nothing failed.
const Failure& first_cause(const std::vector<Failure>& failures) {
  return *std::ranges::min_element(failures, {}, [](const Failure& failure) {
    return std::tuple(failure.is_early_stop(), !failure.is_bad_input(),
                      failure.report ? failure.report->time.count() : 0);
  });
}

std::string failure_text(const Failure& failure) {
  if (failure.report && failure.is_bad_input()) return "braid: " + failure.report->message;
  const int signal = failure.ending.signal;
  return concat("braidrun: rank ", failure.rank, " (pid ", failure.pid, ") ",
                signal != 0 ? concat("was killed by signal ", signal, " (", strsignal(signal), ")")
                            : concat("exited with status ", failure.ending.status),
                failure.report ? ": " + failure.report->message : "");
}

// The ranks of one launch.
class Ranks {
 public:
  explicit Ranks(const LaunchPlan& plan) {
    for (int rank = 0; rank < plan.ranks; ++rank) {
      workers_.emplace_back(rank_command(plan.command, rank),
                            rank_variables(plan, rank, error_file(rank)));
      running_.push_back(rank);
    }
  }

  bool any_running() const { return !running_.empty(); }
  const std::vector<Failure>& failures() const { return failures_; }

  void collect_endings() {
    std::erase_if(running_, [&](int rank) {
      const std::optional<Ending> ending = workers_[rank].ending();
      if (ending && ending->failed() && !is_own_doing(*ending)) {
        failures_.push_back(
            {rank, workers_[rank].pid(), *ending, read_error_report(error_file(rank))});
      }
      return ending.has_value();
    });
  }

  void send(int signal) {
    sent_.push_back(signal);
    signal_all(signal);
    signal_all(SIGCONT);  // or a stopped rank would not act on it
  }

  // The terminal's Ctrl-Z reaches only the launcher, since each rank has a session of its own.
  void suspend_with_launcher() const {
    signal_all(SIGSTOP);
    raise(SIGSTOP);
    signal_all(SIGCONT);
  }

 private:
  void signal_all(int signal) const {
    for (const Worker& worker : workers_) worker.signal_group(signal);
  }

  std::filesystem::path error_file(int rank) const {
    return folder_.path() / concat("error-", rank, ".json");
  }

  bool is_own_doing(Ending ending) const {
    return std::ranges::any_of(sent_, [&](int signal) {
      return ending.signal == signal || ending.status == kSignalStatus + signal;
    });
  }

  TemporaryFolder folder_;
  std::deque<Worker> workers_;
  std::vector<int> running_;
  std::vector<int> sent_;
  std::vector<Failure> failures_;
};

}  // namespace

Supervisor::Supervisor() {
  sigemptyset(&signals_);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, children would leave no status
  for (const int signal : {SIGCHLD, SIGTSTP, SIGTERM, SIGINT, SIGHUP, SIGQUIT}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals_, signal);  // nohup keeps its meaning
  }
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

int Supervisor::run(const LaunchPlan& plan) const {
  Ranks ranks(plan);
  std::optional<Clock::time_point> deadline;  // set once the ranks have been told to stop
  int stop_signal = 0;
  while (ranks.any_running()) {
    constexpr timespec kPoll{.tv_sec = 0, .tv_nsec = 100'000'000};
    const int signal = sigtimedwait(&signals_, nullptr, &kPoll);
    if (signal == SIGTSTP) ranks.suspend_with_launcher();
    const bool told_to_stop = signal > 0 && signal != SIGCHLD && signal != SIGTSTP;
    ranks.collect_endings();
    if (deadline) {
      if (told_to_stop || Clock::now() > *deadline) ranks.send(SIGKILL);
    } else if (told_to_stop || !ranks.failures().empty()) {
      if (ranks.failures().empty()) stop_signal = signal;
      ranks.send(told_to_stop ? signal : SIGTERM);
      deadline = Clock::now() + kGraceBeforeKill;
    }
  }
  if (stop_signal != 0) {
    std::cerr << concat("braidrun: stopped by signal ", stop_signal, " (", strsignal(stop_signal),
                        ")\n");
    return kSignalStatus + stop_signal;
  }
  if (ranks.failures().empty()) return 0;
  const Failure& cause = first_cause(ranks.failures());
  if (cause.is_early_stop()) return kExitRunAgain;
  std::cerr << failure_text(cause) + '\n';
  return cause.is_bad_input() ? kExitBadInput : kExitFailed;
}

}  // namespace braid
