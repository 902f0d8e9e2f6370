#include "runtime/health/links.h"

#include <algorithm>
#include <limits>
#include <set>

#include "utils/hash.h"

namespace braid {

Links::Links(const Roster& roster)
    : links_(links_of(roster.topology)), comparison_(kinds_of(links_, roster)) {}

std::vector<Links::Link> Links::links_of(Topology topology) {
  std::vector<Link> links;
  for (int rank = 0; rank < topology.world(); ++rank) {
    const Coordinates place = topology.coordinates(rank);
    if (topology.tensor > 1 && place.tensor == 0) {
      links.push_back({Axis::tensor, topology.group(Axis::tensor, rank).ranks});
    }
    if (topology.data > 1 && place.data == 0) {
      links.push_back({Axis::data, topology.group(Axis::data, rank).ranks});
    }
    if (place.stage + 1 < topology.pipeline) {
      links.push_back({Axis::pipeline, {rank, rank + topology.tensor * topology.data}});
    }
  }
  return links;
}

// Links are alike if they join the same stages over as many hosts. Those of different stages are
// not: how much of a transfer is hidden behind compute depends on the place in the schedule.
std::vector<uint64_t> Links::kinds_of(const std::vector<Link>& links, const Roster& roster) {
  std::vector<uint64_t> kinds;
  for (const Link& link : links) {
    std::set<std::string_view> hosts;
    for (const int rank : link.ranks) hosts.insert(roster.ranks[rank].host);
    const int stage = roster.topology.coordinates(link.ranks.front()).stage;
    kinds.push_back(random_bits(named_key(stage, name_of(link.axis)), hosts.size()));
  }
  return kinds;
}

void Links::add(std::span<const Timing> timings) {
  std::vector<double> seconds;
  for (const Link& link : links_) {
    double least = std::numeric_limits<double>::infinity();
    for (const int rank : link.ranks) {
      const Timing& timing = timings[rank];
      double waited = link.axis == Axis::tensor ? timing.tensor_waits : timing.data_waits;
      if (link.axis == Axis::pipeline) {
        waited = rank == link.ranks.front() ? timing.next_stage : timing.previous_stage;
      }
      least = std::min(least, waited / timing.steps);
    }
    seconds.push_back(least);
  }
  comparison_.add(seconds);
}

std::vector<std::optional<LinkBlame>> Links::judge(Bar bar, const std::vector<bool>& excused) {
  const std::vector<Finding> findings = comparison_.judge(bar);
  std::vector<size_t> slow_links;
  std::vector<int> counts(excused.size());
  for (size_t i = 0; i < links_.size(); ++i) {
    const std::vector<int>& members = links_[i].ranks;
    if (!findings[i].slow ||
        std::ranges::any_of(members, [&](int rank) { return excused[rank]; })) {
      continue;
    }
    slow_links.push_back(i);
    for (const int rank : members) ++counts[rank];
  }

  std::vector<std::optional<LinkBlame>> blames(excused.size());
  for (const size_t i : slow_links) {
    const Link& link = links_[i];
    const int most =
        counts[std::ranges::max(link.ranks, {}, [&](int rank) { return counts[rank]; })];
    for (const int rank : link.ranks) {
      std::optional<LinkBlame>& blame = blames[rank];
      if (counts[rank] < most || (blame && blame->finding.excess > findings[i].excess)) continue;
      blame = {findings[i], link.axis};
    }
  }
  // To blame everyone is to name no one: that is a slow job.
  if (std::ranges::all_of(blames, [](const auto& blame) { return blame.has_value(); })) {
    std::ranges::fill(blames, std::nullopt);
  }
  return blames;
}

}  // namespace braid
