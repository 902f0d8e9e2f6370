#include "runtime/health/hang_diagnosis.h"

#include <algorithm>
#include <set>

#include "utils/text.h"

namespace braid {
namespace {

constexpr size_t kMaxDescribed = 3;

// An operation that some rank waits in.
struct BlockedOp {
  std::string operation;
  int64_t number = 0;
  std::string group;
  int64_t step = 0;
  Axis axis = Axis::world;

  std::string text() const {
    return concat(operation, " number ", with_commas(number), " of the ", group);
  }
};

// The wait-for graph.
class WaitGraph {
 public:
  WaitGraph(const RankDumps& dumps, Topology topology) : dumps_(dumps), topology_(topology) {
    for (int rank = 0; rank < std::ssize(dumps); ++rank) {
      const std::optional<RankDump>& dump = dumps[rank];
      if (!dump) continue;
      for (const RecordedOp& call : dump->where.waits) {
        for (const auto& [sequence, number] : call.numbers)
          add(rank, dump->where.step, call, sequence, number);
      }
    }
  }

  std::map<int, BlockedOp> missed;  // by rank: an op that waits for the rank to enter
  std::map<int, BlockedOp> inside;  // by rank: an op that the rank waits in
  std::set<int> blocked;            // ranks that wait in an op that lacks a member

 private:
  void add(int rank, int64_t step, const RecordedOp& call, const OpSequence& sequence,
           int64_t number) {
    const int first = topology_.first_in_group(sequence.axis, rank);
    const BlockedOp op{call.operation, number, group_name(sequence.axis, first), step,
                       sequence.axis};
    inside.try_emplace(rank, op);
    bool lacks_member = false;
    using Way = OpSequence::Way;
    if (sequence.way != Way::all) {
      const Way back = sequence.way == Way::to ? Way::from : Way::to;
      lacks_member = note_if_absent(sequence.peer, {sequence.axis, back, rank}, op);
    } else {
      // Thousands of ranks may wait in one collective, so check it once.
      const auto [known, is_new] = collectives_.try_emplace({sequence.axis, first, number}, false);
      for (const int member :
           is_new ? topology_.group(sequence.axis, rank).ranks : std::vector<int>()) {
        known->second |= note_if_absent(member, sequence, op);
      }
      lacks_member = known->second;
    }
    if (lacks_member) blocked.insert(rank);
  }

  bool note_if_absent(int rank, const OpSequence& sequence, const BlockedOp& op) {
    if (const std::optional<RankDump>& dump = dumps_.at(rank)) {
      const auto entered = dump->where.entered.find(sequence);
      if (entered != dump->where.entered.end() && entered->second >= op.number) return false;
    }
    missed.try_emplace(rank, op);
    return true;
  }

  const RankDumps& dumps_;
  Topology topology_;
  std::map<std::tuple<Axis, int, int64_t>, bool> collectives_;
};

class HangDiagnosis {
 public:
  HangDiagnosis(const RankDumps& dumps, Topology topology)
      : dumps_(dumps),
        graph_(dumps, topology),
        is_hang_(std::ranges::all_of(
            dumps, [](const auto& dump) { return !dump || dump->comm_error.empty(); })) {}

  bool is_hang() const { return is_hang_; }

  // The ranks that match the first test that any rank matches.
  std::vector<int> culprits() const {
    const auto is_free = [&](int rank) {
      return !graph_.blocked.contains(rank) && !dump_of(rank).where.awaits_others;
    };
    const std::vector<std::function<bool(int)>> tests{
        [&](int rank) { return !dumps_[rank]; },
        [&](int rank) { return !dump_of(rank).comm_error.empty(); },
        [&](int rank) { return !dump_of(rank).where.stalled_task.empty(); },
        [&](int rank) { return is_free(rank) && !graph_.inside.contains(rank); },
        [&](int rank) { return is_free(rank) && graph_.missed.contains(rank); },
        [&](int rank) { return graph_.missed.contains(rank); },
        [&](int rank) { return is_free(rank); },
        [](int /*rank*/) { return true; }};
    std::vector<int> ranks;
    for (auto test = tests.begin(); ranks.empty(); ++test) {
      for (int rank = 0; rank < std::ssize(dumps_); ++rank) {
        if ((*test)(rank)) ranks.push_back(rank);
      }
    }
    return ranks;
  }

  // Completes a sentence that names the rank.
  std::string describe(int rank) const {
    const BlockedOp* const missed = missed_by(rank);
    if (!dumps_[rank]) {
      return concat(is_hang() ? "is frozen or cut off" : "is gone", ": it has no heartbeat",
                    missed != nullptr ? concat(", and ", missed->text(), " waits for it") : "");
    }
    if (!is_hang())
      return "lost a connection, though all ranks are alive: " + dump_of(rank).comm_error;
    const FlightSnapshot& where = dump_of(rank).where;
    if (!where.stalled_task.empty()) return "is stuck " + where.stalled_task;
    const auto inside = graph_.inside.find(rank);
    if (inside == graph_.inside.end() || (missed != nullptr && !graph_.blocked.contains(rank))) {
      return concat(missed != nullptr ? concat("never entered ", missed->text(), ", and ") : "",
                    "is stuck ", where.doing);
    }
    if (missed != nullptr)
      return concat("never entered ", missed->text(), ", and waits in ", inside->second.text());
    return concat("is stuck in ", inside->second.text(),
                  ", which all have entered: suspect the network",
                  inside->second.axis == Axis::bridge ? " between the islands" : "",
                  inside->second.operation == "connect"
                      ? " (a firewall, or NCCL_SOCKET_IFNAME), unless the job is large enough to "
                        "need a longer timeout"
                      : "");
  }

  const BlockedOp* missed_by(int rank) const {
    const auto found = graph_.missed.find(rank);
    return found != graph_.missed.end() ? &found->second : nullptr;
  }

  // A rank without a dump gets the step of the ranks that wait for it.
  int64_t step_of(int rank) const {
    if (dumps_[rank]) return dump_of(rank).where.step;
    if (const BlockedOp* missed = missed_by(rank)) return missed->step;
    int64_t step = 0;
    for (const auto& dump : dumps_) step = std::max(step, dump ? dump->where.step : 0);
    return step;
  }

 private:
  const RankDump& dump_of(int rank) const {
    return dumps_[rank].value();  // NOLINT(bugprone-unchecked-optional-access): it has answered
  }

  const RankDumps& dumps_;
  WaitGraph graph_;
  bool is_hang_;  // no rank has a communication error
};

std::vector<int> all_but(const std::vector<int>& ascending, int world) {
  std::vector<int> others;
  for (int rank = 0; rank < world; ++rank) {
    if (!std::ranges::binary_search(ascending, rank)) others.push_back(rank);
  }
  return others;
}

// If whole islands are silent, and nothing else is wrong, a site or its link is down.
std::string silent_islands_text(const RankDumps& dumps, const std::vector<int>& culprits,
                                Topology topology) {
  const std::vector<int> islands = topology.islands_of(culprits);
  const bool are_whole = std::ssize(culprits) == std::ssize(islands) * topology.island_ranks();
  if (topology.islands == 1 || !are_whole || dumps[culprits.front()]) return "";
  return concat("nothing is heard from ", islands_text(islands),
                ", so suspect the link or the site: ");
}

}  // namespace

Failure diagnose_hang(const RankDumps& dumps, Topology topology, double timeout_seconds,
                      const ProcessesOf& processes) {
  const HangDiagnosis diagnosis(dumps, topology);
  Failure failure{diagnosis.is_hang() ? Failure::Kind::hang : Failure::Kind::lost_peer};
  const std::vector<int>& ranks = failure.ranks = diagnosis.culprits();
  failure.step = diagnosis.step_of(ranks.front());

  const std::vector<RankProcess> blamed = processes(ranks);
  std::set<std::string> hosts;
  std::vector<std::string> descriptions;
  for (size_t i = 0; i < ranks.size(); ++i) {
    hosts.insert(blamed[i].host);
    if (i >= kMaxDescribed) continue;
    descriptions.push_back(concat(process_text(ranks[i], blamed[i].pid, blamed[i].host),
                                  in_island_text(topology, ranks[i]), ' ',
                                  diagnosis.describe(ranks[i])));
  }
  failure.hosts = {hosts.begin(), hosts.end()};
  if (ranks.size() > kMaxDescribed)
    descriptions.push_back("likewise " + ranks_text({ranks.begin() + kMaxDescribed, ranks.end()}));

  const std::string when =
      failure.step > 0 ? concat("at step ", failure.step) : "before any training step";
  failure.message =
      concat(when, ", ", silent_islands_text(dumps, ranks, topology), join(descriptions, "; "));
  if (topology.islands > 1) failure.details["islands"] = topology.islands_of(ranks);
  if (!diagnosis.is_hang()) return failure;
  const std::vector<int> waiting = all_but(ranks, topology.world());
  failure.message =
      concat("no progress for ", timeout_seconds, " s (health.timeout_s): ", failure.message,
             waiting.empty() ? "" : ". Merely waiting: " + ranks_text(waiting));
  failure.details["waiting"] = waiting;
  if (const BlockedOp* missed = diagnosis.missed_by(ranks.front())) {
    failure.details.update(
        {{"operation", missed->operation}, {"number", missed->number}, {"group", missed->group}});
  }
  return failure;
}

}  // namespace braid
