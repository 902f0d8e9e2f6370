#include "runtime/health/straggler_routes.h"

#include "utils/text.h"

namespace braid {
namespace {

// Megatron-LM's reply, whose fourth word its clients read.
Reply toggle_reply(bool enabled) {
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
  server.add_mutating_get("/", page, [&board] { return toggle_reply(board.request_toggle()); });
  server.add_get("/straggler", [&board] { return Reply::json(straggler_json(board.view())); });
  for (const bool enabled : {true, false}) {
    server.add_post(enabled ? "/straggler/enable" : "/straggler/disable", [&board, enabled] {
      board.request(enabled);
      return toggle_reply(enabled);
    });
  }
}

}  // namespace braid
