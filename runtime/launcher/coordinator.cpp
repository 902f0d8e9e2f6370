#include "runtime/launcher/coordinator.h"

#include "runtime/checkpoint/catalog.h"
#include "runtime/launch/attempt.h"
#include "runtime/launch/stop_signal.h"
#include "runtime/monitor/failure_record.h"
#include "utils/error.h"
#include "utils/patience.h"

namespace braid {
namespace {

using Command = Order::Command;

constexpr int kTrainingRestarts = 3;
constexpr size_t kNewsKept = 16;

// When all that is known is that some rank lost a peer: for that peer to end, and say why.
constexpr double kSecondsForTheCause = 2;

// A killed rank that is still there after this is stuck in the kernel, as when its GPU has failed.
constexpr double kLongestHalt = 180;

constexpr double kSecondsToList = 3;

// 0 if the folder cannot be read, of which the ranks will say more.
int64_t newest_checkpoint(const std::string& run) {
  if (run.empty()) return 0;
  auto listing = run_or_abandon(kSecondsToList, [run] { return Catalog(run).list(); });
  try {
    const auto entries = listing.valid() ? listing.get() : std::vector<Catalog::Entry>();
    return entries.empty() ? 0 : entries.front().step;
  } catch (const InputError&) {
    return 0;
  }
}

}  // namespace

Coordinator::Coordinator(const LaunchOptions& options, std::function<int(int64_t)> open_store)
    : options_(options), open_store_(std::move(open_store)), roster_(options.rendezvous) {
  order_.store_host = options.rendezvous.local_address;
}

const Order& Coordinator::decide(double now) {
  roster_.review(now);
  for (const int64_t ticket : roster_.available()) {
    const NodeReport& report = roster_.report_of(ticket);
    is_training_ |= report.is_training;
    const bool is_idle = order_.command == Command::wait || !order_.place_of(ticket);
    if (ticket != 0 && report.signal != 0 && is_idle)
      roster_.dismiss(ticket, farewell_on(report.signal, is_training_));
  }
  order_.max_restarts = options_.max_restarts.value_or(is_training_ ? kTrainingRestarts : 0);
  if (order_.command != Command::wait && order_.command != Command::exit) oversee(now);
  if (order_.command == Command::wait) gather(now);
  order_.dismissed = roster_.dismissed();
  return order_;
}

void Coordinator::gather(double now) {
  const double patience = options_.rendezvous.join_seconds;
  const int nodes = roster_.usable_count();
  if (const int signal = roster_.report_of(0).signal) return end(farewell_on(signal, is_training_));
  if (nodes > 0) {
    if (order_.generation > 0 || roster_.is_complete(now) || now - since_ > patience) start(nodes);
  } else if (now - since_ > patience) {
    end({kExitFailed, concat("braidrun: after ", duration_text(patience), " there are only ",
                             roster_.shortage_text(), ". See that all are started, and can reach ",
                             options_.rendezvous.host, " port ", options_.rendezvous.port)});
  } else if (now - since_ > kSecondsBeforeTellingOfWaiting &&
             !std::exchange(has_told_of_waiting_, true)) {
    tell(concat("braidrun: there are ", roster_.shortage_text(), "; waiting up to ",
                duration_text(patience), " for more"));
  }
}

void Coordinator::start(int nodes) {
  order_.members.clear();
  int ranks = 0;
  for (const int64_t ticket : roster_.available()) {
    if (std::ssize(order_.members) == nodes) break;
    order_.members.push_back({ticket, roster_.report_of(ticket).ranks});
    ranks += order_.members.back().ranks;
  }
  order_.command = Command::run;
  order_.store_port = open_store_(++order_.generation);
  order_.attempt = new_attempt_name();
  first_failure_time_.reset();
  has_told_of_waiting_ = is_growing_ = false;
  if (options_.rendezvous.max_nodes > 1)
    tell(concat("braidrun: starting ", counted(ranks, "rank"), " on ", counted(nodes, "node")));
}

Coordinator::Summary Coordinator::summarise() {
  Summary summary;
  for (int place = 0; place < std::ssize(order_.members); ++place) {
    const int64_t ticket = order_.members[place].ticket;
    const NodeReport& report = roster_.report_of(ticket);
    const bool is_current = report.generation == order_.generation;
    const bool is_running = !is_current || report.is_running;
    if (summary.run.empty()) summary.run = report.run;
    if (summary.signal == 0 || is_interrupt(report.signal)) summary.signal = report.signal;
    summary.ends_at_once |= report.ends_at_once;
    if (is_running && roster_.is_lost(ticket)) {
      const std::vector<int> ranks = order_.ranks_at(place);
      summary.outcome.add({Failure::Kind::lost_node,
                           concat("node ", place, " (", report.host, "), with ", ranks_text(ranks),
                                  ", is gone, frozen or cut off: its launcher has been silent for ",
                                  duration_text(options_.rendezvous.silence_seconds)),
                           ranks,
                           {report.host}});
      continue;
    }
    summary.is_running |= is_running && !roster_.dismissed().contains(ticket);
    if (!is_current) continue;
    for (Failure failure : report.outcome.first_failure) {
      if (failure.kind == Failure::Kind::bad_input && order_.members.size() > 1)
        failure.message = concat("on ", report.host, ": ", failure.message);
      summary.outcome.add(std::move(failure));
    }
    summary.outcome.stopped_early |= report.outcome.stopped_early;
    summary.outcome.cut_short |= report.outcome.cut_short;
  }
  return summary;
}

void Coordinator::oversee(double now) {
  const Summary summary = summarise();
  const std::vector<Failure>& failures = summary.outcome.first_failure;
  if (!summary.is_running) return conclude(summary, now);
  if (order_.command == Command::halt) {
    if (now - since_ > kLongestHalt) give_up_stuck_nodes(summary);
  } else if (!failures.empty()) {
    const Failure& cause = failures.front();
    first_failure_time_ = first_failure_time_.value_or(now);
    if (cause.kind == Failure::Kind::echo && now - *first_failure_time_ < kSecondsForTheCause)
      return;
    // At once, since a node that is only cut off will soon record that this one is lost.
    if (cause.kind == Failure::Kind::lost_node) record_failure(summary.run, order_.attempt, cause);
    command(Command::halt, now);
  } else if (summary.signal != 0 || summary.outcome.stopped_early) {
    command(summary.ends_at_once && is_training_ ? Command::halt : Command::stop, now);
  } else if (order_.command == Command::run &&
             roster_.usable_count() > std::ssize(order_.members) && roster_.is_complete(now)) {
    is_growing_ = true;
    tell(concat("braidrun: stopping, to go on with ", counted(roster_.usable_count(), "node")));
    command(Command::stop, now);
  }
}

void Coordinator::give_up_stuck_nodes(const Summary& summary) {
  for (const int64_t ticket : roster_.available()) {
    const std::optional<int> place = order_.place_of(ticket);
    if (!place || !roster_.report_of(ticket).is_running) continue;
    const std::string text = concat("braidrun: node ", *place, " (", roster_.report_of(ticket).host,
                                    ") has ranks that no signal ends, and must be rebooted");
    if (ticket == 0) {
      for (const Failure& failure : summary.outcome.first_failure) tell(failure_text(failure));
      return end({kExitFailed, text});
    }
    tell(text);
    roster_.dismiss(ticket, {kExitFailed, text});
  }
}

// Returns the signal that ends the whole job, if there is one.
int Coordinator::release_signalled_guests(const Summary& summary) {
  if (summary.signal == 0 || roster_.report_of(0).signal != 0) return summary.signal;
  NodeRoster without = roster_;
  std::vector<std::string> hosts;
  for (const int64_t ticket : roster_.available()) {
    const int signal = roster_.report_of(ticket).signal;
    if (signal == 0) continue;
    without.dismiss(ticket, farewell_on(signal, is_training_));
    hosts.push_back(roster_.report_of(ticket).host);
  }
  if (without.usable_count() == 0) return summary.signal;
  if (!hosts.empty()) {
    tell(concat("braidrun: going on without ", join(hosts, ", "), ", which got ",
                signal_name(summary.signal)));
  }
  roster_ = std::move(without);
  return 0;
}

void Coordinator::conclude(const Summary& summary, double now) {
  const Outcome& outcome = summary.outcome;
  const bool is_resizing = is_growing_ || summary.signal != 0;
  const Failure* cause = outcome.first_failure.empty() ? nullptr : &outcome.first_failure.front();
  const bool is_unfinished = outcome.stopped_early || outcome.cut_short;
  const bool was_interrupted = is_interrupt(summary.signal);
  if (cause == nullptr && !is_unfinished)
    return end(was_interrupted && is_training_ ? farewell_on(summary.signal, true)
                                               : Order::Farewell());
  if (cause == nullptr || !cause->is_mistake())
    most_nodes_that_fitted_ = std::max(most_nodes_that_fitted_, std::ssize(order_.members));

  const int signal = release_signalled_guests(summary);
  const bool is_harmless = cause == nullptr || cause->kind == Failure::Kind::unstarted ||
                           (cause->kind == Failure::Kind::echo && summary.signal != 0 &&
                            (summary.ends_at_once || !is_training_));
  if (!is_harmless) return recover(*cause, summary, signal, now);
  if (was_interrupted) record_interruption(summary.run, order_.attempt, summary.signal);
  if (signal != 0) return end(farewell_on(signal, is_training_ || outcome.stopped_early));
  if (is_resizing) return command(Command::wait, now);
  end({kExitRunAgain, "braidrun: the ranks have stopped early, and ask to be run again"});
}

void Coordinator::recover(const Failure& cause, const Summary& summary, int signal, double now) {
  const int nodes = static_cast<int>(order_.members.size());
  if (cause.kind == Failure::Kind::misfit && signal == 0) {
    roster_.rule_out(nodes);
    if (roster_.usable_count() > 0 || most_nodes_that_fitted_ > nodes) {
      tell(concat("braidrun: the layout does not fit ", counted(nodes, "node"),
                  roster_.usable_count() > 0 ? ", so some will stand by" : ""));
      return command(Command::wait, now);
    }
  }
  record_failure(summary.run, order_.attempt, cause);
  const int64_t checkpoint = newest_checkpoint(summary.run);
  if (std::exchange(last_checkpoint_, checkpoint) < checkpoint) restarts_in_a_row_ = 0;
  if (cause.is_mistake() || signal != 0 || restarts_in_a_row_ >= order_.max_restarts) {
    if (!cause.is_mistake() && signal == 0 && restarts_in_a_row_ > 0) {
      tell(concat("braidrun: giving up after ", counted(restarts_in_a_row_, "restart"),
                  is_training_ ? " with no new checkpoint" : "", " (--max-restarts)"));
    }
    return end({cause.exit_status(), failure_text(cause)});
  }
  ++order_.restarts;
  tell(concat(failure_text(cause), "\nbraidrun: restarting (", ++restarts_in_a_row_, " of ",
              order_.max_restarts, ')'));
  command(Command::wait, now);
}

void Coordinator::command(Command command, double now) {
  if (std::exchange(order_.command, command) != command) since_ = now;
}

void Coordinator::end(Order::Farewell farewell) {
  order_.command = Command::exit;
  order_.farewell = std::move(farewell);
}

void Coordinator::tell(const std::string& text) {
  order_.news.push_back(text);
  ++order_.news_count;
  if (order_.news.size() > kNewsKept) order_.news.pop_front();
}

}  // namespace braid
