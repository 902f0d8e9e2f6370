#pragma once

#include "runtime/health/peer_comparison.h"
#include "runtime/health/timing.h"

namespace braid {

struct SlowLink {
  Finding finding;
  Axis axis;
};

// Finds slow transfers. A link is a tensor, context, expert or data group, a bridge or two
// neighbouring stages, and its time is that of the member that waited least: that one arrived last,
// so it waited for the transfer alone. No clocks need to agree. What crosses no network is no link.
class LinkMonitor {
 public:
  explicit LinkMonitor(const Roster& roster);

  // One sample, by rank.
  void add(std::span<const Timing> timings);

  // By rank. Of a slow link's members, those on the most slow links are blamed. `delays` are the
  // seconds a step that each rank costs in other ways, which can look like a slow link.
  std::vector<std::optional<SlowLink>> analyze(Threshold threshold, std::span<const double> delays);

 private:
  struct Link {
    Axis axis;
    std::vector<int> ranks;

    // Of an expert group, the sum of its members'. Each layer may favour another of them, so even
    // the one that waits least can wait this long for the others.
    TimingWindow surplus;
  };

  static std::vector<Link> links_of(const Roster& roster);
  static std::vector<uint64_t> peer_groups_of(const std::vector<Link>& links, const Roster& roster);

  std::vector<double> delays_by_replica(std::span<const double> delays) const;
  std::vector<size_t> unexplained(std::span<const Finding> findings,
                                  std::span<const double> delays) const;

  Topology topology_;
  std::vector<Link> links_;
  PeerComparison comparison_;
};

}  // namespace braid
