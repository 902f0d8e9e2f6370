#include "runtime/launcher/agent.h"

#include <csignal>
#include <iostream>

#include "runtime/bootstrap/attempt.h"
#include "runtime/bootstrap/stop_signal.h"
#include "runtime/config/health_config.h"
#include "runtime/launcher/rendezvous.h"
#include "runtime/launcher/worker_group.h"
#include "utils/awake_clock.h"
#include "utils/error.h"
#include "utils/files.h"
#include "utils/printable.h"
#include "utils/standard_streams.h"

namespace braid {
namespace {

// Blocks signals, and receives them synchronously.
class SignalWaiter {
 public:
  explicit SignalWaiter(std::set<int> wanted) {
    std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, children would leave no status
    wanted.insert({SIGCHLD, SIGTSTP});
    std::erase_if(wanted, is_ignored);
    signals_ = block_signals({wanted.begin(), wanted.end()});
  }

  // Returns 0 on timeout. `seconds` must be under 1.
  int wait(double seconds) const {
    const timespec time{.tv_sec = 0, .tv_nsec = static_cast<int64_t>(seconds * 1e9)};
    return std::max(sigtimedwait(&signals_, nullptr, &time), 0);
  }

 private:
  sigset_t signals_{};
};

class ElasticAgent {
 public:
  ElasticAgent(const NodeContext& node, const SignalWaiter& signals, Rendezvous& rendezvous)
      : node_(node),
        options_(node.options),
        signals_(signals),
        rendezvous_(rendezvous),
        job_{options_.is_training, options_.is_training ? HealthConfig().timeout_seconds : 0},
        report_{host_name(), options_.ranks, options_.rendezvous.node_rank.value_or(-1),
                options_.rendezvous.terms()} {}

  ElasticAgent(const ElasticAgent&) = delete;
  ElasticAgent& operator=(const ElasticAgent&) = delete;

  // As without a launcher, the ranks' results wait for their reader until a signal comes.
  ~ElasticAgent() {
    workers_.reset();
    const auto may_wait = [this] {
      handle_signal(signals_.wait(0));
      return report_.signal == 0;
    };
    queue_of(std::cout).finish(may_wait);
    queue_of(std::cerr).finish(may_wait);
  }

  int run() {
    while (true) {
      monitor_workers();
      const RdzvState& state = exchange();
      const auto dismissal = state.dismissed.find(rendezvous_.ticket());
      if (dismissal != state.dismissed.end()) return shut_down(dismissal->second);
      if (state.command == RdzvState::Command::exit) return shut_down(state.farewell);
      apply(state);
      handle_signal(signals_.wait(options_.poll_seconds));
    }
  }

 private:
  void monitor_workers() {
    if (workers_) {
      workers_->poll(clock_.now());
      report_.outcome = workers_->outcome();
      if (!workers_->are_running()) workers_.reset();
    }
    report_.is_running = workers_.has_value();
    report_.is_training = job_.is_training;
    job_.run.refresh();
    report_.run = job_.run.name();
  }

  const RdzvState& exchange() {
    ++report_.beat;
    const RdzvState& state = rendezvous_.exchange(report_, clock_.now());
    // Skip announcements from before this node joined, and from after its dismissal.
    const int64_t ticket = rendezvous_.ticket();
    const bool is_late =
        report_.generation == 0 && !state.node_rank_of(ticket) && state.generation > 0;
    if (is_late || state.dismissed.contains(ticket)) news_seen_ = state.news_count;
    const int64_t unseen = std::min<int64_t>(
        state.news_count - std::exchange(news_seen_, state.news_count), std::ssize(state.news));
    std::for_each(state.news.end() - unseen, state.news.end(),
                  [](const std::string& text) { std::cerr << text + '\n'; });
    return state;
  }

  void apply(const RdzvState& state) {
    const std::optional<int> node_rank = state.node_rank_of(rendezvous_.ticket());
    if (!node_rank || state.command == RdzvState::Command::wait) return;
    if (std::exchange(report_.generation, state.generation) != state.generation) {
      report_.outcome = {};
      if (state.command == RdzvState::Command::run && report_.signal == 0) {
        workers_.emplace(node_, state, *node_rank, job_);
      } else {
        report_.outcome.add({Failure::Kind::unstarted});
      }
    }
    if (workers_ && state.command == RdzvState::Command::stop)
      workers_->stop(SIGTERM, clock_.now());
    if (workers_ && state.command == RdzvState::Command::halt) workers_->halt(clock_.now());
  }

  // A scheduler may repeat its signal, and a terminal and its shell both send SIGHUP. So only
  // SIGQUIT or a second Ctrl-C cuts a save short.
  void handle_signal(int signal) {
    if (signal == 0 || signal == SIGCHLD) return;
    if (signal == SIGTSTP) {
      workers_ ? workers_->suspend_with_launcher() : static_cast<void>(raise(SIGSTOP));
      return;
    }
    const bool is_first = report_.signal == 0;
    if (is_first || is_interrupt(signal)) report_.signal = signal;
    const bool is_second_ctrl_c = signal == SIGINT && std::exchange(has_had_ctrl_c_, true);
    report_.ends_at_once |= is_second_ctrl_c || signal == SIGQUIT;
    if (!workers_) return;
    if (is_first) workers_->stop(signal, clock_.now());
    if (is_second_ctrl_c || (!is_first && signal == SIGQUIT)) return workers_->kill();
    if (signal != SIGINT) return;
    debounce_ctrl_c();
    if (workers_->have_begun()) std::cerr << concat("braidrun: ", kCtrlCNotice, '\n');
  }

  // By value, since the next exchange replaces the state.
  int shut_down(const RdzvState::Exit farewell) {  // NOLINT(performance-unnecessary-value-param)
    workers_.reset();
    if (!farewell.text.empty()) std::cerr << farewell.text + '\n';
    if (job_.run.is_renamed() && farewell.status != 0) {
      std::cerr << concat("braidrun: the run has been renamed, so that command now needs ",
                          printable(shell_quote("output=" + job_.run.name())), '\n');
    }
    report_.has_left = true;
    const double deadline = clock_.now() + options_.rendezvous.close_seconds;
    while (!rendezvous_.may_leave() && clock_.now() < deadline) {
      signals_.wait(options_.poll_seconds / 4);
      ++report_.beat;
      rendezvous_.exchange(report_, clock_.now());
    }
    return farewell.status == 0 && job_.has_lost_result ? kExitFailed : farewell.status;
  }

  const NodeContext& node_;
  const LaunchOptions& options_;
  const SignalWaiter& signals_;
  Rendezvous& rendezvous_;
  AwakeClock clock_;
  WorkerGroup::JobInfo job_;
  NodeReport report_;
  std::optional<WorkerGroup> workers_;
  int64_t news_seen_ = 0;
  bool has_had_ctrl_c_ = false;
};

// A host name may not resolve for a while after its pod has started.
bool is_local_endpoint(const RendezvousOptions& options, const SignalWaiter& signals) {
  for (AwakeClock clock; options.host != host_name();) {
    if (const std::optional<Route> route = route_to(options.host)) return route->is_local();
    const int signal = signals.wait(0.25);
    if (clock.now() > options.join_seconds || (signal != 0 && signal != SIGCHLD)) {
      throw std::runtime_error(concat("the endpoint '", options.host,
                                      "' is not a host that is known or can be reached"));
    }
  }
  return true;
}

std::unique_ptr<Rendezvous> open_rendezvous(const LaunchOptions& options,
                                            const SignalWaiter& signals) {
  const RendezvousOptions& where = options.rendezvous;
  if (where.max_nodes == 1 && !where.node_rank) return host_rendezvous(options, {});
  const std::optional<bool> must_host = where.node_rank ? where.node_rank == 0 : where.is_host;
  if (must_host ? !*must_host : !is_local_endpoint(where, signals)) return join_rendezvous(where);
  try {
    return host_rendezvous(options, listen_for_host(where.host, where.port));
  } catch (const std::system_error& error) {
    if (!must_host && error.code() == std::errc::address_in_use) return join_rendezvous(where);
    const char* const remedy =
        where.node_rank
            ? "If this is not node 0, give its --node-rank; if it is, choose another port"
            : "Choose another port";
    throw InputError("cannot listen on port ", where.port, ": ", error.code().message(), ". ",
                     where.max_nodes > 1 ? remedy : "Leave out the port to take a free one");
  }
}

// Named as torchrun's. If no log is to be kept, returns the private folder.
std::filesystem::path make_log_folder(const LaunchOptions& options,
                                      const std::filesystem::path& private_folder) {
  const bool has_logs = std::ranges::any_of(
      options.streams, [](const auto& pair) { return pair[0].to_file || pair[1].to_file; });
  if (!options.log_folder && !has_logs) return private_folder;
  std::filesystem::path folder =
      std::filesystem::absolute(options.log_folder.value_or(private_folder.parent_path())) /
      concat(replace_all(options.rendezvous.id, "/", "_"), '_', new_attempt_name());
  if (std::error_code error; !create_directories(folder, error)) {
    throw InputError("--log-dir: cannot write in '", folder.parent_path().string(),
                     "': ", error.message());
  }
  if (!options.log_folder)
    std::cerr << concat("braidrun: the logs are in ", printable(folder.string()), '\n');
  return folder;
}

}  // namespace

int run_agent(const Flags& flags) {
  silence_c10d(/*errors_too=*/true);
  const TemporaryFolder folder;
  const std::filesystem::path private_folder = std::filesystem::absolute(folder.path());
  const ProcessReaper reaper(private_folder);
  // Block signals first: reading the options may start the GPU driver's threads.
  const SignalWaiter signals(LaunchOptions::signals_in(flags));
  const LaunchOptions options = LaunchOptions::from(flags);
  const NodeContext node{options, reaper, private_folder, make_log_folder(options, private_folder),
                         cpus_near_gpus(options.binding, options.ranks)};
  const std::unique_ptr<Rendezvous> rendezvous = open_rendezvous(options, signals);
  return ElasticAgent(node, signals, *rendezvous).run();
}

}  // namespace braid
