#pragma once

#include <set>

#include "runtime/launcher/messages.h"
#include "runtime/launcher/options.h"

namespace braid {

// Elastic membership: the nodes that have joined, and which can take part. It reads no clock.
class Membership {
 public:
  explicit Membership(RendezvousOptions options) : options_(std::move(options)) {}

  void update(int64_t ticket, NodeReport report, double now);

  // Dismisses nodes that missed their heartbeat, have other flags, or duplicate a node rank.
  void dismiss_invalid(double now);

  void dismiss(int64_t ticket, const RdzvState::Exit& farewell) {
    dismissed_.try_emplace(ticket, farewell);
  }
  const std::map<int64_t, RdzvState::Exit>& dismissed() const { return dismissed_; }

  const NodeReport& report_of(int64_t ticket) const { return nodes_.at(ticket).report; }
  bool is_lost(int64_t ticket) const { return nodes_.at(ticket).is_lost; }

  // The tickets of the nodes that are not dismissed, by node rank.
  std::vector<int64_t> available() const;

  // The most available nodes that the job can use; 0 if there are too few.
  int usable_count() const;
  void exclude_count(int count) { excluded_counts_.insert(count); }

  // Whether max_nodes have joined, or the last call has timed out.
  bool is_complete(double now) const;

  bool have_clients_left() const;

  // "2 of 4 nodes (missing: node ranks 1 and 3)".
  std::string shortage_text() const;

 private:
  struct Node {
    NodeReport report;
    double arrival = 0;
    double last_heartbeat = 0;
    bool is_lost = false;
  };

  RendezvousOptions options_;
  std::map<int64_t, Node> nodes_;
  std::map<int64_t, RdzvState::Exit> dismissed_;
  std::set<int> excluded_counts_;
  double last_arrival_ = 0;
};

}  // namespace braid
