#include "runtime/launcher/membership.h"

#include <algorithm>
#include <numeric>

#include "utils/error.h"

namespace braid {

void Membership::update(int64_t ticket, NodeReport report, double now) {
  const auto [entry, is_new] = nodes_.try_emplace(ticket, Node{.arrival = now});
  Node& node = entry->second;
  if (is_new) last_arrival_ = now;
  if (is_new || report.beat != node.report.beat) node.last_heartbeat = now;
  node.report = std::move(report);
}

void Membership::dismiss_invalid(double now) {
  std::map<int, const Node*> holders;  // by node rank
  for (auto& [ticket, node] : nodes_) {
    const NodeReport& report = node.report;
    if (now - node.last_heartbeat > options_.heartbeat_timeout) {
      node.is_lost = true;
      dismiss(ticket,
              {kExitFailed,
               "braidrun: the job has given this node up for lost. Start it again to rejoin"});
    }
    if (report.terms != options_.terms()) {
      dismiss(ticket,
              {kExitBadInput, concat("braidrun: this node has ", report.terms,
                                     ", but the job at that endpoint has ", options_.terms(),
                                     ". Give the same, or choose another port")});
    }
    if (dismissed_.contains(ticket) || report.node_rank < 0) continue;
    // A node that replaces another may come before that one is known to be lost.
    const Node* const holder = holders.try_emplace(report.node_rank, &node).first->second;
    if (holder == &node || holder->last_heartbeat <= node.arrival) continue;
    dismiss(ticket,
            {kExitBadInput, concat("braidrun: --node-rank is ", report.node_rank, ", which ",
                                   holder->report.host, " has already. Give each node its own")});
  }
}

std::vector<int64_t> Membership::available() const {
  std::map<int64_t, int64_t> by_node_rank;
  for (const auto& [ticket, node] : nodes_) {
    if (dismissed_.contains(ticket)) continue;
    by_node_rank.try_emplace(node.report.node_rank >= 0 ? node.report.node_rank : ticket, ticket);
  }
  std::vector<int64_t> tickets;
  tickets.reserve(by_node_rank.size());
  for (const auto& [node_rank, ticket] : by_node_rank) tickets.push_back(ticket);
  return tickets;
}

int Membership::usable_count() const {
  int count = std::min(static_cast<int>(available().size()), options_.max_nodes);
  while (excluded_counts_.contains(count)) --count;
  return count >= options_.min_nodes ? count : 0;
}

bool Membership::is_complete(double now) const {
  return std::ssize(available()) >= options_.max_nodes ||
         now - last_arrival_ >= options_.last_call_seconds;
}

bool Membership::have_clients_left() const {
  return std::ranges::all_of(nodes_, [](const auto& entry) {
    return entry.first == 0 || entry.second.is_lost || entry.second.report.has_left;
  });
}

std::string Membership::shortage_text() const {
  const std::vector<int64_t> tickets = available();
  int needed = options_.min_nodes;
  while (excluded_counts_.contains(needed)) ++needed;
  std::string text = concat(tickets.size(), " of ", counted(needed, "node"));
  if (!options_.node_rank) return text;
  std::vector<int> missing(options_.min_nodes);
  std::iota(missing.begin(), missing.end(), 0);
  for (const int64_t ticket : tickets) std::erase(missing, report_of(ticket).node_rank);
  return concat(text, " (missing: node ", ranks_text(missing), ')');
}

}  // namespace braid
