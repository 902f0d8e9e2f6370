#pragma once

#include "runtime/health/peer_comparison.h"
#include "runtime/health/timing.h"

namespace braid {

struct SlowLink {
  Finding finding;
  Axis axis;
};

// Detects slow network links. A link is a TP, CP, EP, DP or bridge group, or two adjacent pipeline
// stages, if it crosses a network. Its time is the shortest wait among its members: the last to
// arrive waits only for the transfer, so clocks need not be synchronized.
class LinkMonitor {
 public:
  explicit LinkMonitor(const Roster& roster);

  // One sample, by rank.
  void add(std::span<const Timing> timings);

  // By rank. Of a slow link's members, blames those on the most slow links. `delays` are the
  // seconds per step that each rank costs otherwise, which can look like a slow link.
  std::vector<std::optional<SlowLink>> analyze(Threshold threshold, std::span<const double> delays);

 private:
  struct Link {
    Axis axis;
    std::vector<int> ranks;

    // An EP group's summed `expert_surplus`. Each layer may overload a different member, so even
    // the shortest wait can include this much.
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
