#include "runtime/health/diagnosis.h"

#include <algorithm>
#include <set>

#include "utils/text.h"

namespace braid {
namespace {

constexpr size_t kMostDescribed = 3;

// An operation that some rank waits in.
struct Meeting {
  std::string operation;
  int64_t number = 0;
  std::string group;
  int64_t step = 0;
  Axis axis = Axis::world;

  std::string text() const {
    return concat(operation, " number ", with_commas(number), " of the ", group);
  }
};

// Who waits for whom.
class WaitGraph {
 public:
  WaitGraph(const RollAnswers& answers, Topology topology)
      : answers_(answers), topology_(topology) {
    for (int rank = 0; rank < std::ssize(answers); ++rank) {
      const std::optional<RollAnswer>& answer = answers[rank];
      if (!answer) continue;
      for (const Call& call : answer->where.waits) {
        for (const auto& [lane, number] : call.numbers)
          add(rank, answer->where.step, call, lane, number);
      }
    }
  }

  std::map<int, Meeting> missed;  // by rank: one that it has not entered, and that waits for it
  std::map<int, Meeting> inside;  // by rank: one that it waits in
  std::set<int> held_up;          // in one that lacks a member

 private:
  void add(int rank, int64_t step, const Call& call, const Lane& lane, int64_t number) {
    const int first = topology_.first_in_group(lane.axis, rank);
    const Meeting meeting{call.operation, number, group_name(lane.axis, first), step, lane.axis};
    inside.try_emplace(rank, meeting);
    bool lacks_member = false;
    if (lane.way != Lane::Way::all) {
      const Lane::Way back = lane.way == Lane::Way::to ? Lane::Way::from : Lane::Way::to;
      lacks_member = note_if_absent(lane.peer, {lane.axis, back, rank}, meeting);
    } else {
      // Thousands may wait in the same collective, which is looked into once.
      const auto [known, is_new] = collectives_.try_emplace({lane.axis, first, number}, false);
      for (const int member :
           is_new ? topology_.group(lane.axis, rank).ranks : std::vector<int>()) {
        known->second |= note_if_absent(member, lane, meeting);
      }
      lacks_member = known->second;
    }
    if (lacks_member) held_up.insert(rank);
  }

  bool note_if_absent(int rank, const Lane& lane, const Meeting& meeting) {
    if (const std::optional<RollAnswer>& answer = answers_.at(rank)) {
      const auto entered = answer->where.entered.find(lane);
      if (entered != answer->where.entered.end() && entered->second >= meeting.number) return false;
    }
    missed.try_emplace(rank, meeting);
    return true;
  }

  const RollAnswers& answers_;
  Topology topology_;
  std::map<std::tuple<Axis, int, int64_t>, bool> collectives_;
};

class Diagnosis {
 public:
  Diagnosis(const RollAnswers& answers, Topology topology)
      : answers_(answers), graph_(answers, topology) {
    for (const std::optional<RollAnswer>& answer : answers) {
      if (answer && lost_contact_.empty()) lost_contact_ = answer->lost_contact;
    }
  }

  bool is_hang() const { return lost_contact_.empty(); }

  // The first of these tests that any rank meets gives the culprits.
  std::vector<int> culprits() const {
    const auto is_free = [&](int rank) {
      return !graph_.held_up.contains(rank) && !answer_of(rank).where.awaits_others;
    };
    const std::vector<std::function<bool(int)>> tests{
        [&](int rank) { return !answers_[rank]; },
        [&](int rank) { return !answer_of(rank).lost_contact.empty(); },
        [&](int rank) { return !answer_of(rank).where.stalled_errand.empty(); },
        [&](int rank) { return is_free(rank) && !graph_.inside.contains(rank); },
        [&](int rank) { return is_free(rank) && graph_.missed.contains(rank); },
        [&](int rank) { return graph_.missed.contains(rank); },
        [&](int rank) { return is_free(rank); },
        [](int /*rank*/) { return true; }};
    std::vector<int> ranks;
    for (auto test = tests.begin(); ranks.empty(); ++test) {
      for (int rank = 0; rank < std::ssize(answers_); ++rank) {
        if ((*test)(rank)) ranks.push_back(rank);
      }
    }
    return ranks;
  }

  // Completes a sentence that names the rank.
  std::string charge(int rank) const {
    const Meeting* const missed = missed_by(rank);
    if (!answers_[rank]) {
      return concat(is_hang() ? "is frozen or cut off" : "is gone", ": it has no heartbeat",
                    missed != nullptr ? concat(", and ", missed->text(), " waits for it") : "");
    }
    if (!is_hang())
      return "lost a connection, though all ranks are alive: " + answer_of(rank).lost_contact;
    const Whereabouts& where = answer_of(rank).where;
    if (!where.stalled_errand.empty()) return "is stuck " + where.stalled_errand;
    const auto inside = graph_.inside.find(rank);
    if (inside == graph_.inside.end() || (missed != nullptr && !graph_.held_up.contains(rank))) {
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

  const Meeting* missed_by(int rank) const {
    const auto found = graph_.missed.find(rank);
    return found != graph_.missed.end() ? &found->second : nullptr;
  }

  // A silent rank's is that of those who wait for it.
  int64_t step_of(int rank) const {
    if (answers_[rank]) return answer_of(rank).where.step;
    if (const Meeting* missed = missed_by(rank)) return missed->step;
    int64_t step = 0;
    for (const auto& answer : answers_) step = std::max(step, answer ? answer->where.step : 0);
    return step;
  }

 private:
  const RollAnswer& answer_of(int rank) const {
    return answers_[rank].value();  // NOLINT(bugprone-unchecked-optional-access): it has answered
  }

  const RollAnswers& answers_;
  WaitGraph graph_;
  std::string lost_contact_;
};

std::vector<int> all_but(const std::vector<int>& ascending, int world) {
  std::vector<int> others;
  for (int rank = 0; rank < world; ++rank) {
    if (!std::ranges::binary_search(ascending, rank)) others.push_back(rank);
  }
  return others;
}

// If whole islands are silent, and nothing else is wrong, a site or its link is down.
std::string silent_islands_text(const RollAnswers& answers, const std::vector<int>& culprits,
                                Topology topology) {
  const std::vector<int> islands = topology.islands_of(culprits);
  const bool are_whole = std::ssize(culprits) == std::ssize(islands) * topology.island_ranks();
  if (topology.islands == 1 || !are_whole || answers[culprits.front()]) return "";
  return concat("nothing is heard from ", islands_text(islands),
                ", so suspect the link or the site: ");
}

}  // namespace

Failure diagnose(const RollAnswers& answers, Topology topology, double timeout_seconds,
                 const ProcessesOf& processes) {
  const Diagnosis diagnosis(answers, topology);
  Failure failure{diagnosis.is_hang() ? Failure::Kind::hang : Failure::Kind::echo};
  const std::vector<int>& ranks = failure.ranks = diagnosis.culprits();
  failure.step = diagnosis.step_of(ranks.front());

  const std::vector<RankProcess> blamed = processes(ranks);
  std::set<std::string> hosts;
  std::vector<std::string> charges;
  for (size_t i = 0; i < ranks.size(); ++i) {
    hosts.insert(blamed[i].host);
    if (i >= kMostDescribed) continue;
    charges.push_back(concat(process_text(ranks[i], blamed[i].pid, blamed[i].host),
                             in_island_text(topology, ranks[i]), ' ', diagnosis.charge(ranks[i])));
  }
  failure.hosts = {hosts.begin(), hosts.end()};
  if (ranks.size() > kMostDescribed)
    charges.push_back("likewise " + ranks_text({ranks.begin() + kMostDescribed, ranks.end()}));

  const std::string when =
      failure.step > 0 ? concat("at step ", failure.step) : "before any training step";
  failure.message =
      concat(when, ", ", silent_islands_text(answers, ranks, topology), join(charges, "; "));
  if (topology.islands > 1) failure.details["islands"] = topology.islands_of(ranks);
  if (!diagnosis.is_hang()) return failure;
  const std::vector<int> waiting = all_but(ranks, topology.world());
  failure.message =
      concat("no progress for ", timeout_seconds, " s (health.timeout_s): ", failure.message,
             waiting.empty() ? "" : ". Merely waiting: " + ranks_text(waiting));
  failure.details["waiting"] = waiting;
  if (const Meeting* missed = diagnosis.missed_by(ranks.front())) {
    failure.details.update(
        {{"operation", missed->operation}, {"number", missed->number}, {"group", missed->group}});
  }
  return failure;
}

}  // namespace braid
