#include "runtime/health/straggler_routes.h"

#include "utils/text.h"

namespace braid {
namespace {

// Megatron's words. Its clients read the fourth.
Reply promise_of(bool enabled) {
  return {
      concat("Will turn StragglerDetector ", enabled ? "ON" : "OFF", " at next logging interval")};
}

Json straggler_json(const StragglerBoard::View& view) {
  Json ranks = Json::array();
  for (int rank = 0; rank < std::ssize(view.roster->ranks); ++rank) {
    ranks.push_back(rank_json(*view.roster, *view.verdict, rank));
  }
  const std::optional<JobSlowdown>& job = view.verdict->job;
  return {{"enabled", view.enabled},
          {"pending", view.wanted != view.enabled},
          {"step", view.verdict->step},
          {"stragglers", view.verdict->stragglers()},
          {"job", job ? slowdown_json(*job) : Json()},
          {"ranks", std::move(ranks)}};
}

}  // namespace

void add_straggler_routes(HttpServer& server, StragglerBoard& board, const std::string& page) {
  server.add_command_by_get("/", page, [&board] { return promise_of(board.request_toggle()); });
  server.add_query("/straggler", [&board] { return Reply::json(straggler_json(board.view())); });
  for (const bool enabled : {true, false}) {
    server.add_command(enabled ? "/straggler/enable" : "/straggler/disable", [&board, enabled] {
      board.request(enabled);
      return promise_of(enabled);
    });
  }
}

}  // namespace braid
