#include "runtime/launcher/ranks.h"

#include <cstring>
#include <fstream>

#include "runtime/launch/error_report.h"
#include "runtime/launch/stop_signal.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr double kGraceAfterFailure = 10;

// Before the launcher names a suspended rank itself: its peers can also say who waits for it.
constexpr double kSecondsForPeers = 5;

// From the kernel's killing of a large process to its end.
constexpr double kSecondsToDie = 60;

// How many processes this machine's kernel has killed for want of memory.
int64_t count_kernel_kills() {
  std::ifstream facts("/proc/vmstat");
  int64_t count = 0;
  for (std::string name; facts >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return 0;
}

}  // namespace

Ranks::Ranks(const Site& site, const Order& order, int place, Known& known)
    : site_(site),
      order_(order),
      known_(known),
      kernel_kills_(count_kernel_kills()),
      relay_(site.options, attempt_folder(site, order), order.ranks_at(place).front(),
             site.private_folder, known.has_lost_result) {
  try {
    for (const int number : order.ranks_at(place)) {
      const int local = static_cast<int>(ranks_.size());
      RankNote::remove(site.private_folder, number);
      Worker::Recipe recipe = recipe_for(site, order, place, local);
      recipe.variables.merge(known.run.variables());
      recipe.outputs = relay_.take_inlets(local);
      Rank& rank = ranks_.emplace_back();
      rank.is_over = true;  // unless it starts
      rank.pid = rank.worker.emplace(std::move(recipe), site.keeper).pid();
      rank.number = number;
      rank.local = local;
      rank.is_over = false;
    }
  } catch (const std::exception&) {
    outcome_.add(failure_in_flight());
  }
}

Ranks::~Ranks() {
  ranks_.clear();
  site_.keeper.end_descendants();
}

bool Ranks::are_running() const { return !std::ranges::all_of(ranks_, &Rank::is_over); }

bool Ranks::have_begun() const {
  return std::ranges::any_of(ranks_,
                             [](const Rank& rank) { return rank.note && rank.note->has_begun; });
}

void Ranks::poll(double now) {
  const std::map<pid_t, Ending> endings = reap_children();
  note_kernel_kills(now);
  for (Rank& rank : ranks_) {
    if (!rank.worker) continue;
    const bool has_processes = rank.worker->signal_group(0);
    if (rank.is_over) continue;
    if (!rank.ending && endings.contains(rank.pid)) rank.ending = endings.at(rank.pid);
    read_note(rank);
    if (!rank.ending) {
      check_awake(rank, now);
      if (!deadline_ && rank.note && has_stop_signal_pending(rank.note->pid)) await_stop(now);
      continue;
    }
    // A wrapper script dies of the signal on which its program is saving.
    const int signal = rank.ending->any_signal();
    if (known_.is_training && is_stop_signal(signal)) stop(signal, now);
    const bool may_be_saving =
        is_stop_signal(signal) && (known_.is_training || !is_interrupt(signal));
    if (has_processes && !is_halting_ && may_be_saving && sent_.contains(signal)) continue;
    rank.is_over = true;
    judge(rank, *rank.ending);
  }
  enforce_deadline(now);
}

// A step and a save take what they take: the ranks' watchdog ends one that is stuck.
void Ranks::enforce_deadline(double now) {
  if (!deadline_ || sent_.contains(SIGKILL)) return;
  const auto is_saving = [](const Rank& rank) {
    return rank.note && rank.note->status < 0 && has_stop_signal_pending(rank.note->pid);
  };
  if (!site_.options.limits_saves && known_.timeout_seconds > 0 &&
      std::ranges::any_of(ranks_, is_saving))
    deadline_ = now + site_.options.shutdown_seconds;
  if (now < *deadline_) return;
  const auto late = std::ranges::find(ranks_, false, &Rank::is_over);
  if (late != ranks_.end() && !is_halting_ && known_.is_training) {
    outcome_.add(
        {Failure::Kind::hang,
         concat("the ranks had not saved and stopped after ", site_.options.shutdown_seconds,
                " s (--shutdown-timeout), and were killed. The last checkpoint stands")});
  }
  kill();
}

void Ranks::note_kernel_kills(double now) {
  const int64_t count = count_kernel_kills();
  if (std::exchange(kernel_kills_, count) != count) recent_kernel_kill_ = now;
  if (now - recent_kernel_kill_.value_or(now) > kSecondsToDie) recent_kernel_kill_.reset();
}

void Ranks::read_note(Rank& rank) {
  rank.note = RankNote::read(site_.private_folder, rank.number);
  if (!rank.note) return;
  known_.is_training = true;
  known_.timeout_seconds = rank.note->timeout_seconds;
  const std::string& run = rank.note->run;
  if (rank.local == 0 && !run.empty() && std::exchange(told_run_, run) != run)
    known_.run.hold(run, rank.note->lock_inode);
}

// A rank that has not joined yet, or is alone, has no peer to miss its heartbeat.
void Ranks::check_awake(Rank& rank, double now) {
  if (known_.timeout_seconds == 0 || is_halting_) return;
  const bool is_frozen = is_suspended(rank.pid) || (rank.note && is_suspended(rank.note->pid));
  if (!is_frozen || rank.last_seen_awake < 0) rank.last_seen_awake = now;
  const double grace = rank.note && rank.note->has_watching_peers ? kSecondsForPeers : 0;
  if (now - rank.last_seen_awake < known_.timeout_seconds + grace) return;
  blame(rank, Failure::Kind::hang,
        concat("is frozen: a signal has kept it suspended for ", known_.timeout_seconds,
               " s (health.timeout_s)"));
}

void Ranks::judge(const Rank& rank, Ending ending) {
  const bool had_finished = rank.note && rank.note->status >= 0;
  if (had_finished && (ending.any_signal() != 0 || !ending.failed()))
    ending = {.status = rank.note->status};
  const int signal = ending.any_signal();
  const std::optional<Failure> report = read_error_report(error_file(site_, order_, rank.local));
  const bool is_own_doing = sent_.contains(signal) && (!report || !known_.is_training);
  if (ending.status == kExitRunAgain) {
    outcome_.stopped_early = true;
  } else if (!ending.failed() && report && (rank.note || report->kind != Failure::Kind::crash)) {
    // A wrapper may lose braid's status, as in a pipe to tee.
    outcome_.add(failure_of(rank, {.status = report->exit_status()}, report));
  } else if (!ending.failed() && rank.note && !had_finished && sent_.empty()) {
    blame(rank, Failure::Kind::crash, "ended without a word, and its wrapper hid how");
  } else if (!ending.failed()) {
    outcome_.cut_short |= !sent_.empty() && !had_finished;
  } else if (!is_own_doing) {
    outcome_.add(failure_of(rank, ending, report));
  } else if (known_.is_training && !is_halting_ && is_stop_signal(signal)) {
    blame(rank, rank.note ? Failure::Kind::crash : Failure::Kind::unstarted,
          "ended without saving");
  } else {
    outcome_.cut_short = true;
  }
}

Failure Ranks::failure_of(const Rank& rank, Ending ending, const std::optional<Failure>& report) {
  Failure failure = report.value_or(Failure());
  if (failure.is_mistake()) failure.details["speaker"] = "braid";
  if (failure.kind != Failure::Kind::crash || !failure.ranks.empty()) return failure;

  const std::string how = ending.signal != 0 ? concat("was killed by signal ", ending.signal, " (",
                                                      strsignal(ending.signal), ')')
                                             : concat("exited with status ", ending.status);
  std::string why = report ? ": " + report->message : "";
  if (ending.any_signal() == SIGKILL && recent_kernel_kill_) {
    why = concat(": the host's memory ran out, and the kernel ended a process",
                 known_.is_training
                     ? ". A lower train.micro_batch, or fewer ranks on a node, would help"
                     : "");
  }
  failure.message = concat(process_text(rank.number, rank.pid, host_name()), ' ', how, why);
  failure.ranks = {rank.number};
  failure.hosts = {host_name()};
  failure.last_output = relay_.last_output(rank.local);
  if (ending.status == kExitBadInput) failure.kind = Failure::Kind::bad_input;
  if (ending.signal != SIGKILL && tells_of_lost_peer(failure.last_output))
    failure.kind = Failure::Kind::echo;
  return failure;
}

void Ranks::blame(const Rank& rank, Failure::Kind kind, const std::string& what) {
  outcome_.add({kind,
                concat(process_text(rank.number, rank.pid, host_name()), ' ', what),
                {rank.number},
                {host_name()}});
}

void Ranks::stop(int signal, double now) {
  if (!sent_.empty()) return;
  for (Rank& rank : ranks_) read_note(rank);
  send(known_.is_training && !is_interrupt(signal) && !is_stop_signal(signal) ? SIGTERM : signal);
  // A wrapper that starts `braid train` with `&` makes it ignore SIGINT.
  const auto is_deaf = [&](const Rank& rank) {
    return rank.note && ignores_signal(rank.note->pid, signal);
  };
  if (std::ranges::any_of(ranks_, is_deaf)) send(SIGTERM);
  if (!deadline_) await_stop(now);
}

// Ranks that are still starting up have nothing to save, and might outlast the time for it.
void Ranks::await_stop(double now) {
  deadline_ = now + site_.options.shutdown_seconds;
  for (Rank& rank : ranks_) read_note(rank);
  if (have_begun() || !known_.is_training) return;
  outcome_.add({Failure::Kind::unstarted});
  kill();
}

void Ranks::halt(double now) {
  if (std::exchange(is_halting_, true)) return;
  if (known_.is_training) return kill();
  deadline_ = now + std::min(kGraceAfterFailure, site_.options.shutdown_seconds);
  send(SIGTERM);
}

void Ranks::kill() {
  is_halting_ = true;
  send(SIGKILL);
}

void Ranks::send(int signal) {
  sent_.insert(signal);
  signal_all(signal);
  signal_all(SIGCONT);  // or a stopped rank would not act on it
}

void Ranks::suspend_with_launcher() {
  signal_all(SIGSTOP);
  raise(SIGSTOP);
  signal_all(SIGCONT);
}

void Ranks::signal_all(int signal) {
  for (Rank& rank : ranks_) {
    if (rank.worker) rank.worker->signal_group(signal);
  }
}

}  // namespace braid
