#pragma once

#include <set>

#include "runtime/launcher/messages.h"
#include "runtime/launcher/options.h"

namespace braid {

// The nodes that have come to a job, and which of them can take part. It reads no clock.
class Membership {
 public:
  explicit Membership(RendezvousOptions options) : options_(std::move(options)) {}

  void update(int64_t ticket, NodeReport report, double now);

  // Dismisses those that are silent, were given other flags, or have another's node rank.
  void dismiss_invalid(double now);

  void dismiss(int64_t ticket, const RdzvState::Exit& farewell) {
    dismissed_.try_emplace(ticket, farewell);
  }
  const std::map<int64_t, RdzvState::Exit>& dismissed() const { return dismissed_; }

  const NodeReport& report_of(int64_t ticket) const { return nodes_.at(ticket).report; }
  bool is_lost(int64_t ticket) const { return nodes_.at(ticket).is_lost; }

  // Those that are not dismissed, in the order of their node ranks.
  std::vector<int64_t> available() const;

  // The most of those that the job can use; 0 if they are too few.
  int usable_count() const;
  void exclude_count(int count) { excluded_counts_.insert(count); }

  // Whether it is pointless to wait for more.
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
