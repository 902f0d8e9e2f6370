#include "runtime/health/pulse_board.h"

#include <sstream>

namespace braid {

// nlohmann::json finds these by their arguments' namespace, so they cannot be in an unnamed one.
// NOLINTBEGIN(misc-use-anonymous-namespace)
static void to_json(Json& json, const Lane& lane) { json = {lane.axis, lane.way, lane.peer}; }
static void from_json(const Json& json, Lane& lane) {
  unpack(json, lane.axis, lane.way, lane.peer);
}
static void to_json(Json& json, const Call& call) {
  json = Json::array({call.operation, call.numbers});
}
static void from_json(const Json& json, Call& call) { unpack(json, call.operation, call.numbers); }
// NOLINTEND(misc-use-anonymous-namespace)

namespace {

// One counter holds both, so that one request does. This leaves years of moves below the alarms.
constexpr int64_t kAlarm = int64_t{1} << 42;

}  // namespace

PulseBoard::Pulse PulseBoard::beat(bool has_moved) const {
  const int64_t count = store_.add("pulse", has_moved ? 1 : 0);
  return {count % kAlarm, count >= kAlarm};
}

void PulseBoard::answer(const RollAnswer& answer) const {
  const Whereabouts& where = answer.where;
  const Json line = Json::array({rank_, answer.lost_contact, where.step, where.doing, where.entered,
                                 where.waits, where.awaits_others, where.stalled_errand});
  store_.append("answers", json_text(line) + '\n');
  store_.add("answered", 1);
  store_.add("pulse", kAlarm);
}

bool PulseBoard::have_all_answered() const { return store_.add("answered", 0) == world_; }

RollAnswers PulseBoard::answers() const {
  RollAnswers answers(world_);
  std::istringstream lines(store_.get("answers"));
  for (std::string line; std::getline(lines, line);) {
    int rank = 0;
    RollAnswer answer;
    Whereabouts& where = answer.where;
    unpack(Json::parse(line), rank, answer.lost_contact, where.step, where.doing, where.entered,
           where.waits, where.awaits_others, where.stalled_errand);
    answers.at(rank) = std::move(answer);
  }
  return answers;
}

std::vector<RankProcess> PulseBoard::processes(const std::vector<int>& ranks) const {
  return processes_of(store_, ranks);
}

bool PulseBoard::claim_verdict() const { return store_.add("judges", 1) == 1; }

void PulseBoard::publish(const Failure& verdict) const {
  store_.set("verdict", json_text(verdict));
  store_.add("pulse", kAlarm);
}

std::optional<Failure> PulseBoard::verdict() const {
  const std::optional<std::string> text = store_.find("verdict");
  return text ? std::optional(Json::parse(*text).get<Failure>()) : std::nullopt;
}

}  // namespace braid
