#include "runtime/launcher/messages.h"

#include <csignal>
#include <numeric>

#include "runtime/bootstrap/stop_signal.h"
#include "utils/error.h"
#include "utils/printable.h"
#include "utils/signals.h"

namespace braid {

// NOLINTBEGIN: the library's macros
#define BRAID_AS_JSON(Type, ...)                                               \
  static void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {    \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))   \
  }                                                                            \
  static void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {  \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__)) \
  }
BRAID_AS_JSON(GroupResult, first_failure, stopped_early, cut_short)
BRAID_AS_JSON(NodeReport, host, ranks, node_rank, terms, beat, generation, is_running, outcome,
              signal, ends_at_once, is_training, run, has_left)
BRAID_AS_JSON(RdzvState::Member, ticket, ranks)
BRAID_AS_JSON(RdzvState::Exit, status, text)
BRAID_AS_JSON(RdzvState, command, generation, members, attempt, store_host, store_port, restarts,
              max_restarts, farewell, dismissed, news, news_count)
#undef BRAID_AS_JSON
// NOLINTEND

void GroupResult::add(Failure failure) {
  if (first_failure.empty() || failure.precedes(first_failure.front()))
    first_failure = {std::move(failure)};
}

std::optional<int> RdzvState::node_rank_of(int64_t ticket) const {
  const auto found = std::ranges::find(members, ticket, &Member::ticket);
  return found != members.end() ? std::optional<int>(found - members.begin()) : std::nullopt;
}

std::vector<int> RdzvState::ranks_on_node(int node_rank) const {
  int first = 0;
  for (int before = 0; before < node_rank; ++before) first += members[before].ranks;
  std::vector<int> ranks(members.at(node_rank).ranks);
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

std::string encode(const NodeReport& report) { return json_text(report); }
std::string encode(const RdzvState& state) { return json_text(state); }
RdzvState decode_state(const std::string& text) { return parse_shallow(text); }

NodeReport decode_report(const std::string& text) {
  try {
    return parse_shallow(text);
  } catch (const Json::exception&) {
    return {.terms = "another version of braidrun"};  // gets the node dismissed
  }
}

RdzvState::Exit exit_on_signal(int signal, bool is_training) {
  const std::string text = "braidrun: stopped by " + signal_name(signal);
  if (!is_training) return {kSignalStatus + signal, text};
  return {is_interrupt(signal) ? kSignalStatus + signal : kExitRunAgain,
          text + ". The same command goes on from the last checkpoint"};
}

std::string failure_text(const Failure& failure) {
  std::string text = concat(failure.details.value("speaker", "braidrun"), ": ",
                            printable_message(failure.message));
  if (failure.last_output.empty()) return text;
  return concat(text, ". Its last output:\n  | ", replace_all(failure.last_output, "\n", "\n  | "));
}

}  // namespace braid
