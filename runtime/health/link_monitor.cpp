#include "runtime/health/link_monitor.h"

#include <algorithm>
#include <limits>
#include <set>

#include "utils/hash.h"

namespace braid {
namespace {

// A rank's delay can show in a link's time several times over.
constexpr double kMaxAmplification = 4;

}  // namespace

LinkMonitor::LinkMonitor(const Roster& roster)
    : topology_(roster.topology),
      links_(links_of(roster)),
      comparison_(peer_groups_of(links_, roster)) {}

std::vector<LinkMonitor::Link> LinkMonitor::links_of(const Roster& roster) {
  const Topology topology = roster.topology;
  std::vector<Link> links;
  for (int rank = 0; rank < topology.world(); ++rank) {
    const Coordinates place = topology.coordinates(rank);
    for (const Axis axis : {Axis::tensor, Axis::context, Axis::expert, Axis::data, Axis::bridge}) {
      if (topology.first_in_group(axis, rank) != rank) continue;
      links.push_back({axis, topology.group(axis, rank).ranks});
    }
    // The link from the last stage to the first is idle unless the schedule is interleaved.
    if (place.stage + 1 < topology.pipeline || topology.pipeline > 2) {
      const std::vector<int> stages = topology.group(Axis::pipeline, rank).ranks;
      links.push_back({Axis::pipeline, {rank, stages[(place.stage + 1) % topology.pipeline]}});
    }
  }
  std::erase_if(links, [&](const Link& link) { return !roster.is_over_network(link.ranks); });
  return links;
}

// Links are peers if they have the same axis, stage and number of hosts. The stage matters because
// overlap with compute depends on the place in the schedule.
std::vector<uint64_t> LinkMonitor::peer_groups_of(const std::vector<Link>& links,
                                                  const Roster& roster) {
  std::vector<uint64_t> groups;
  for (const Link& link : links) {
    std::set<std::string_view> hosts;
    for (const int rank : link.ranks) hosts.insert(roster.ranks[rank].host);
    const int stage = roster.topology.coordinates(link.ranks.front()).stage;
    groups.push_back(random_bits(named_key(stage, name_of(link.axis)), hosts.size()));
  }
  return groups;
}

void LinkMonitor::add(std::span<const Timing> timings) {
  std::vector<double> seconds;
  for (Link& link : links_) {
    double least = std::numeric_limits<double>::infinity();
    double surplus = 0;
    for (const int rank : link.ranks) {
      const Timing& timing = timings[rank];
      double Timing::* waits = waits_along(link.axis);
      if (link.axis == Axis::pipeline)
        waits = rank == link.ranks.front() ? &Timing::next_stage : &Timing::previous_stage;
      // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a link's axis has waits
      least = std::min(least, timing.*waits / timing.steps);
      surplus += timing.expert_surplus / timing.steps;
    }
    if (link.axis == Axis::expert) link.surplus.add(surplus, 0);
    seconds.push_back(least);
  }
  comparison_.add(seconds);
}

// The longest delay that reaches each replica. EP groups spread delays across replicas.
std::vector<double> LinkMonitor::delays_by_replica(std::span<const double> delays) const {
  std::vector<double> by_group(delays.size());
  for (int rank = 0; rank < topology_.world(); ++rank) {
    double& most = by_group[topology_.first_in_group(Axis::expert, rank)];
    most = std::max(most, delays[rank]);
  }
  std::vector<double> by_replica(topology_.replicas());
  for (int rank = 0; rank < topology_.world(); ++rank) {
    double& most = by_replica[topology_.replica_of(rank)];
    most = std::max(most, by_group[topology_.first_in_group(Axis::expert, rank)]);
  }
  return by_replica;
}

// The slow links that `delays` do not explain. A stalled member slows a transfer, and a stage posts
// to both neighbours at once, so any delay in a replica can reach all its pipeline links.
std::vector<size_t> LinkMonitor::unexplained(std::span<const Finding> findings,
                                             std::span<const double> delays) const {
  const std::vector<double> by_replica = delays_by_replica(delays);
  std::vector<size_t> slow_links;
  for (size_t i = 0; i < links_.size(); ++i) {
    const Link& link = links_[i];
    double delay =
        link.axis == Axis::pipeline ? by_replica[topology_.replica_of(link.ranks.front())] : 0;
    for (const int rank : link.ranks) delay = std::max(delay, delays[rank]);
    const double explained = kMaxAmplification * delay + link.surplus.newer_excess();
    if (findings[i].slow && findings[i].excess > explained) slow_links.push_back(i);
  }
  return slow_links;
}

std::vector<std::optional<SlowLink>> LinkMonitor::analyze(Threshold threshold,
                                                          std::span<const double> delays) {
  const std::vector<Finding> findings = comparison_.analyze(threshold);
  const std::vector<size_t> slow_links = unexplained(findings, delays);
  std::vector<int> counts(delays.size());
  for (const size_t i : slow_links) {
    for (const int rank : links_[i].ranks) ++counts[rank];
  }

  std::vector<std::optional<SlowLink>> blames(delays.size());
  for (const size_t i : slow_links) {
    const Link& link = links_[i];
    const int most =
        counts[std::ranges::max(link.ranks, {}, [&](int rank) { return counts[rank]; })];
    for (const int rank : link.ranks) {
      std::optional<SlowLink>& blame = blames[rank];
      if (counts[rank] < most || (blame && blame->finding.excess > findings[i].excess)) continue;
      blame = {findings[i], link.axis};
    }
  }
  // If every rank is blamed, it is a job-wide slowdown.
  if (std::ranges::all_of(blames, [](const auto& blame) { return blame.has_value(); })) {
    std::ranges::fill(blames, std::nullopt);
  }
  return blames;
}

}  // namespace braid
