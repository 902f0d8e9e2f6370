#include "runtime/launcher/coordinator.h"

#include "runtime/bootstrap/attempt.h"
#include "runtime/bootstrap/stop_signal.h"
#include "runtime/checkpoint/catalog.h"
#include "runtime/monitor/failure_record.h"
#include "utils/error.h"
#include "utils/timeout.h"

namespace braid {
namespace {

using Command = RdzvState::Command;

constexpr int kTrainingRestarts = 3;
constexpr size_t kMaxAnnouncements = 16;

// If the only failure is a lost peer: how long to wait for that peer to exit and report why.
constexpr double kRootCauseSeconds = 2;

// A killed rank that is still there after this is stuck in the kernel, as when its GPU has failed.
constexpr double kHaltTimeoutSeconds = 180;

constexpr double kListTimeoutSeconds = 3;

// 0 if the folder cannot be read; the ranks will report that.
int64_t newest_checkpoint(const std::string& run) {
  if (run.empty()) return 0;
  auto listing = run_with_timeout(kListTimeoutSeconds, [run] { return Catalog(run).list(); });
  try {
    const auto entries = listing.valid() ? listing.get() : std::vector<Catalog::Entry>();
    return entries.empty() ? 0 : entries.front().step;
  } catch (const InputError&) {
    return 0;
  }
}

}  // namespace

Coordinator::Coordinator(const LaunchOptions& options, std::function<int(int64_t)> open_store)
    : options_(options), open_store_(std::move(open_store)), membership_(options.rendezvous) {
  state_.store_host = options.rendezvous.local_address;
}

const RdzvState& Coordinator::decide(double now) {
  membership_.dismiss_invalid(now);
  for (const int64_t ticket : membership_.available()) {
    const NodeReport& report = membership_.report_of(ticket);
    is_training_ |= report.is_training;
    const bool is_idle = state_.command == Command::wait || !state_.node_rank_of(ticket);
    if (ticket != 0 && report.signal != 0 && is_idle)
      membership_.dismiss(ticket, exit_on_signal(report.signal, is_training_));
  }
  state_.max_restarts = options_.max_restarts.value_or(is_training_ ? kTrainingRestarts : 0);
  if (state_.command != Command::wait && state_.command != Command::exit) monitor(now);
  if (state_.command == Command::wait) await_nodes(now);
  state_.dismissed = membership_.dismissed();
  return state_;
}

void Coordinator::await_nodes(double now) {
  const double timeout = options_.rendezvous.join_seconds;
  const int nodes = membership_.usable_count();
  if (const int signal = membership_.report_of(0).signal)
    return end(exit_on_signal(signal, is_training_));
  if (nodes > 0) {
    if (state_.generation > 0 || membership_.is_complete(now) || now - since_ > timeout)
      start(nodes);
  } else if (now - since_ > timeout) {
    end({kExitFailed,
         concat("braidrun: after ", duration_text(timeout), " there are only ",
                membership_.shortage_text(), ". See that all are started, and can reach ",
                options_.rendezvous.host, " port ", options_.rendezvous.port)});
  } else if (now - since_ > kWaitNoticeSeconds && !std::exchange(wait_notice_shown_, true)) {
    announce(concat("braidrun: there are ", membership_.shortage_text(), "; waiting up to ",
                    duration_text(timeout), " for more"));
  }
}

void Coordinator::start(int nodes) {
  state_.members.clear();
  int ranks = 0;
  for (const int64_t ticket : membership_.available()) {
    if (std::ssize(state_.members) == nodes) break;
    state_.members.push_back({ticket, membership_.report_of(ticket).ranks});
    ranks += state_.members.back().ranks;
  }
  state_.command = Command::run;
  state_.store_port = open_store_(++state_.generation);
  state_.attempt = new_attempt_name();
  first_failure_time_.reset();
  wait_notice_shown_ = is_growing_ = false;
  if (options_.rendezvous.max_nodes > 1)
    announce(concat("braidrun: starting ", counted(ranks, "rank"), " on ", counted(nodes, "node")));
}

Coordinator::Summary Coordinator::summarise() {
  Summary summary;
  for (int node_rank = 0; node_rank < std::ssize(state_.members); ++node_rank) {
    const int64_t ticket = state_.members[node_rank].ticket;
    const NodeReport& report = membership_.report_of(ticket);
    const bool is_current = report.generation == state_.generation;
    const bool is_running = !is_current || report.is_running;
    if (summary.run.empty()) summary.run = report.run;
    if (summary.signal == 0 || is_interrupt(report.signal)) summary.signal = report.signal;
    summary.ends_at_once |= report.ends_at_once;
    if (is_running && membership_.is_lost(ticket)) {
      const std::vector<int> ranks = state_.ranks_on_node(node_rank);
      summary.outcome.add(
          {Failure::Kind::lost_node,
           concat("node ", node_rank, " (", report.host, "), with ", ranks_text(ranks),
                  ", is gone, frozen or cut off: its launcher has been silent for ",
                  duration_text(options_.rendezvous.heartbeat_timeout)),
           ranks,
           {report.host}});
      continue;
    }
    summary.is_running |= is_running && !membership_.dismissed().contains(ticket);
    if (!is_current) continue;
    for (Failure failure : report.outcome.first_failure) {
      if (failure.kind == Failure::Kind::bad_input && state_.members.size() > 1)
        failure.message = concat("on ", report.host, ": ", failure.message);
      summary.outcome.add(std::move(failure));
    }
    summary.outcome.stopped_early |= report.outcome.stopped_early;
    summary.outcome.cut_short |= report.outcome.cut_short;
  }
  return summary;
}

void Coordinator::monitor(double now) {
  const Summary summary = summarise();
  const std::vector<Failure>& failures = summary.outcome.first_failure;
  if (!summary.is_running) return end_generation(summary, now);
  if (state_.command == Command::halt) {
    if (now - since_ > kHaltTimeoutSeconds) give_up_stuck_nodes(summary);
  } else if (!failures.empty()) {
    const Failure& cause = failures.front();
    first_failure_time_ = first_failure_time_.value_or(now);
    if (cause.kind == Failure::Kind::lost_peer && now - *first_failure_time_ < kRootCauseSeconds)
      return;
    // Record it now: a node that is only cut off will soon record this one as lost.
    if (cause.kind == Failure::Kind::lost_node) record_failure(summary.run, state_.attempt, cause);
    command(Command::halt, now);
  } else if (summary.signal != 0 || summary.outcome.stopped_early) {
    command(summary.ends_at_once && is_training_ ? Command::halt : Command::stop, now);
  } else if (state_.command == Command::run &&
             membership_.usable_count() > std::ssize(state_.members) &&
             membership_.is_complete(now)) {
    is_growing_ = true;
    announce(
        concat("braidrun: stopping, to go on with ", counted(membership_.usable_count(), "node")));
    command(Command::stop, now);
  }
}

void Coordinator::give_up_stuck_nodes(const Summary& summary) {
  for (const int64_t ticket : membership_.available()) {
    const std::optional<int> node_rank = state_.node_rank_of(ticket);
    const NodeReport& report = membership_.report_of(ticket);
    if (!node_rank || !report.is_running) continue;
    const std::string text = concat("braidrun: node ", *node_rank, " (", report.host,
                                    ") has ranks that no signal ends, and must be rebooted");
    if (ticket == 0) {
      for (const Failure& failure : summary.outcome.first_failure) announce(failure_text(failure));
      return end({kExitFailed, text});
    }
    announce(text);
    membership_.dismiss(ticket, {kExitFailed, text});
  }
}

// Returns the signal that ends the whole job, if there is one.
int Coordinator::dismiss_signalled_clients(const Summary& summary) {
  if (summary.signal == 0 || membership_.report_of(0).signal != 0) return summary.signal;
  Membership without = membership_;
  std::vector<std::string> hosts;
  for (const int64_t ticket : membership_.available()) {
    const int signal = membership_.report_of(ticket).signal;
    if (signal == 0) continue;
    without.dismiss(ticket, exit_on_signal(signal, is_training_));
    hosts.push_back(membership_.report_of(ticket).host);
  }
  if (without.usable_count() == 0) return summary.signal;
  if (!hosts.empty()) {
    announce(concat("braidrun: going on without ", join(hosts, ", "), ", which got ",
                    signal_name(summary.signal)));
  }
  membership_ = std::move(without);
  return 0;
}

void Coordinator::end_generation(const Summary& summary, double now) {
  const GroupResult& outcome = summary.outcome;
  const bool is_resizing = is_growing_ || summary.signal != 0;
  const Failure* cause = outcome.first_failure.empty() ? nullptr : &outcome.first_failure.front();
  const bool is_unfinished = outcome.stopped_early || outcome.cut_short;
  const bool was_interrupted = is_interrupt(summary.signal);
  if (cause == nullptr && !is_unfinished)
    return end(was_interrupted && is_training_ ? exit_on_signal(summary.signal, true)
                                               : RdzvState::Exit());
  if (cause == nullptr || !cause->is_input_error())
    most_nodes_that_fitted_ = std::max(most_nodes_that_fitted_, std::ssize(state_.members));

  const int signal = dismiss_signalled_clients(summary);
  const bool is_harmless = cause == nullptr || cause->kind == Failure::Kind::unstarted ||
                           (cause->kind == Failure::Kind::lost_peer && summary.signal != 0 &&
                            (summary.ends_at_once || !is_training_));
  if (!is_harmless) return recover(*cause, summary, signal, now);
  if (was_interrupted) record_interruption(summary.run, state_.attempt, summary.signal);
  if (signal != 0) return end(exit_on_signal(signal, is_training_ || outcome.stopped_early));
  if (is_resizing) return command(Command::wait, now);
  end({kExitRunAgain, "braidrun: the ranks have stopped early, and ask to be run again"});
}

void Coordinator::recover(const Failure& cause, const Summary& summary, int signal, double now) {
  const int nodes = static_cast<int>(state_.members.size());
  if (cause.kind == Failure::Kind::misfit && signal == 0) {
    membership_.exclude_count(nodes);
    if (membership_.usable_count() > 0 || most_nodes_that_fitted_ > nodes) {
      announce(concat("braidrun: the layout does not fit ", counted(nodes, "node"),
                      membership_.usable_count() > 0 ? ", so some will stand by" : ""));
      return command(Command::wait, now);
    }
  }
  record_failure(summary.run, state_.attempt, cause);
  const int64_t checkpoint = newest_checkpoint(summary.run);
  if (std::exchange(last_checkpoint_, checkpoint) < checkpoint) restarts_in_a_row_ = 0;
  if (cause.is_input_error() || signal != 0 || restarts_in_a_row_ >= state_.max_restarts) {
    if (!cause.is_input_error() && signal == 0 && restarts_in_a_row_ > 0) {
      announce(concat("braidrun: giving up after ", counted(restarts_in_a_row_, "restart"),
                      is_training_ ? " with no new checkpoint" : "", " (--max-restarts)"));
    }
    return end({cause.exit_status(), failure_text(cause)});
  }
  ++state_.restarts;
  announce(concat(failure_text(cause), "\nbraidrun: restarting (", ++restarts_in_a_row_, " of ",
                  state_.max_restarts, ')'));
  command(Command::wait, now);
}

void Coordinator::command(Command command, double now) {
  if (std::exchange(state_.command, command) != command) since_ = now;
}

void Coordinator::end(RdzvState::Exit farewell) {
  state_.command = Command::exit;
  state_.farewell = std::move(farewell);
}

void Coordinator::announce(const std::string& text) {
  state_.news.push_back(text);
  ++state_.news_count;
  if (state_.news.size() > kMaxAnnouncements) state_.news.pop_front();
}

}  // namespace braid
