#include "runtime/health/peer_comparison.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "utils/hash.h"

namespace braid {
namespace {

constexpr double kStandardErrors = 3;

// What an excess below `doubtful_under` must cost to count: 10% must last for 20 s.
constexpr double kConvincingLossSeconds = 2;

// The variance of a median over that of a mean.
constexpr double kMedianVariance = 1.57;

constexpr double kMinPopularLoad = 1.02;
constexpr double kIdleLoad = 0.01;

// An idle rank's speed is unknown, so it gets the median of its busy peers.
std::vector<double> seconds_at_even_load(std::vector<double> seconds, std::span<const double> loads,
                                         std::span<const uint64_t> groups) {
  std::map<uint64_t, std::vector<double>> of_the_busy;
  for (size_t rank = 0; rank < seconds.size(); ++rank) {
    if (loads[rank] < kIdleLoad) continue;
    seconds[rank] /= loads[rank];
    of_the_busy[groups[rank]].push_back(seconds[rank]);
  }
  std::map<uint64_t, double> usual;
  for (auto& [group, values] : of_the_busy) usual[group] = low_median(std::move(values));
  for (size_t rank = 0; rank < seconds.size(); ++rank) {
    if (loads[rank] < kIdleLoad) seconds[rank] = usual[groups[rank]];
  }
  return seconds;
}

std::vector<size_t> cpu_sets_of(const Roster& roster) {
  std::map<uint64_t, size_t> numbers;
  return values_of(roster.ranks, [&](const RankIdentity& rank) {
    return numbers.try_emplace(rank.cpu_set, numbers.size()).first->second;
  });
}

std::vector<uint64_t> workloads_of_sets(const Roster& roster, std::span<const size_t> sets) {
  std::vector<uint64_t> works(std::ranges::max(sets) + 1);
  for (size_t rank = 0; rank < sets.size(); ++rank)
    works[sets[rank]] += random_bits(roster.ranks[rank].work, 0);
  return works;
}

}  // namespace

Finding SlowdownTracker::analyze(Threshold threshold, double noise) {
  Finding finding{window_.expected(), window_.newer_excess()};
  const double limit =
      std::max({threshold.relative * finding.expected, threshold.seconds, kStandardErrors * noise});
  finding.suspect = finding.excess > limit / 2;
  const double ratio = finding.suspect ? finding.excess / finding.expected : 0;
  lost_seconds_ =
      finding.suspect ? lost_seconds_ + std::min(ratio, 1.0) * threshold.seconds_since_last : 0;
  const double lasting = window_.lasting_excess();
  const bool is_beyond_doubt = lasting > threshold.doubtful_under * finding.expected ||
                               lost_seconds_ > kConvincingLossSeconds;
  slow_ = slow_ ? finding.suspect : window_.is_ready() && lasting > limit && is_beyond_doubt;
  finding.slow = slow_;
  return finding;
}

PeerComparison::PeerComparison(std::span<const uint64_t> groups, With with)
    : with_(with), among_peers_(groups.size()) {
  std::map<uint64_t, PeerGroup> by_number;
  for (size_t unit = 0; unit < groups.size(); ++unit) by_number[groups[unit]].units.push_back(unit);
  for (auto& [number, group] : by_number) groups_.push_back(std::move(group));
}

std::vector<double> PeerComparison::add(std::span<const double> seconds) {
  std::vector<double> medians;
  for (const PeerGroup& group : groups_) {
    std::vector<double> values = values_of(group.units, [&](size_t unit) { return seconds[unit]; });
    const std::vector<double> expected = values.size() > 1 ? medians_of_others(values) : values;
    for (size_t i = 0; i < values.size(); ++i)
      among_peers_[group.units[i]].add(values[i], expected[i]);
    medians.push_back(low_median(std::move(values)));
  }
  if (with_ == With::peers_and_baseline && groups_.size() > 1) add_against_baselines(medians);

  std::vector<double> excesses(seconds.size());
  for (const PeerGroup& group : groups_) {
    for (const size_t unit : group.units) {
      excesses[unit] =
          (group.units.size() > 1 ? among_peers_[unit] : group.tracker).window().latest_excess();
    }
  }
  return excesses;
}

void PeerComparison::add_against_baselines(std::span<const double> medians) {
  double all_now = 0;
  double all_usually = 0;
  for (size_t i = 0; i < groups_.size(); ++i) {
    all_now += medians[i];
    all_usually += groups_[i].baseline.usual();
  }
  for (size_t i = 0; i < groups_.size(); ++i) {
    PeerGroup& group = groups_[i];
    const double others_usually = all_usually - group.baseline.usual();
    // Other groups speeding up does not make this one slow.
    const double drift =
        others_usually > 0 ? std::max((all_now - medians[i]) / others_usually, 1.0) : 1.0;
    if (group.baseline.is_seeded()) group.tracker.add(medians[i], group.baseline.usual() * drift);
    group.baseline.add(medians[i]);
  }
}

std::vector<Finding> PeerComparison::analyze(Threshold threshold) {
  const double variation = low_median(values_of(
      groups_, [](const PeerGroup& group) { return group.tracker.window().variation(); }));

  std::vector<Finding> findings(among_peers_.size());
  for (PeerGroup& group : groups_) {
    compare_with_peers(group, threshold, findings);
    if (!group.tracker.window().is_ready()) continue;
    const Finding whole = compare_with_baseline(group, threshold, variation);
    if (!whole.slow && group.units.size() > 1) continue;
    for (const size_t unit : group.units) {
      if (!findings[unit].slow) findings[unit] = whole;
    }
  }
  return findings;
}

void PeerComparison::compare_with_peers(const PeerGroup& group, Threshold threshold,
                                        std::vector<Finding>& findings) {
  // Use the median variation, so that an erratic unit does not raise its own limit.
  const double variation = low_median(
      values_of(group.units, [&](size_t unit) { return among_peers_[unit].window().variation(); }));
  for (const size_t unit : group.units) {
    const TimingWindow& window = among_peers_[unit].window();
    const double error = std::sqrt(2 / std::max(window.half_size(), 1.0));
    findings[unit] = among_peers_[unit].analyze(threshold, variation * window.expected() * error);
  }
}

Finding PeerComparison::compare_with_baseline(PeerGroup& group, Threshold threshold,
                                              double variation) {
  const TimingWindow& window = group.tracker.window();
  // The other groups are as uncertain as this one, which doubles both terms. The baseline's is
  // doubled again, since its error is the same in both halves of the window.
  const double error =
      std::sqrt(2 / window.half_size() + 4 * kMedianVariance / group.baseline.count());
  threshold.seconds = std::max(threshold.seconds, group.baseline.scatter());
  Finding finding = group.tracker.analyze(threshold, variation * window.expected() * error);
  group.baseline.commit(!finding.suspect);
  finding.against_baseline = true;
  return finding;
}

ExpertComparison::ExpertComparison(std::span<const uint64_t> groups)
    : groups_(groups.begin(), groups.end()),
      time_(groups, PeerComparison::With::peers),
      time_at_even_load_(groups, PeerComparison::With::peers),
      loads_(groups.size()) {}

std::vector<double> ExpertComparison::add(std::span<const Timing> timings) {
  std::vector<double> seconds = per_step(timings, &Timing::experts);
  if (std::ranges::max(seconds) == 0) return seconds;  // a dense model
  std::vector<double> excesses = time_.add(seconds);
  std::vector<double> loads(timings.size());
  for (size_t rank = 0; rank < timings.size(); ++rank) {
    loads[rank] = timings[rank].expert_load().value_or(1);
    loads_[rank].add(loads[rank], 1);
  }
  const std::vector<double> at_even_load =
      time_at_even_load_.add(seconds_at_even_load(std::move(seconds), loads, groups_));
  for (size_t rank = 0; rank < timings.size(); ++rank)
    excesses[rank] = std::max(std::min(excesses[rank], at_even_load[rank]), 0.0);
  return excesses;
}

std::vector<ExpertFinding> ExpertComparison::analyze(Threshold threshold) {
  const std::vector<Finding> times = time_.analyze(threshold);
  const std::vector<Finding> at_even_load = time_at_even_load_.analyze(threshold);
  std::vector<ExpertFinding> findings;
  findings.reserve(times.size());
  for (size_t rank = 0; rank < times.size(); ++rank) {
    const Finding& time = times[rank];
    const double load = 1 + loads_[rank].newer_excess();
    const bool is_explained = load > kMinPopularLoad && 2 * at_even_load[rank].excess < time.excess;
    findings.push_back({.time = time,
                        .load = load,
                        .popular = time.slow && is_explained,
                        .slow = time.slow && at_even_load[rank].slow});
  }
  return findings;
}

CpuSetComparison::CpuSetComparison(const Roster& roster)
    : sets_(cpu_sets_of(roster)),
      count_(std::ranges::max(sets_) + 1),
      comparison_(workloads_of_sets(roster, sets_)) {}

void CpuSetComparison::add(std::span<const Timing> timings) {
  std::vector<double> running(count_);
  std::vector<double> queued(count_);
  double mean = 0;
  for (size_t rank = 0; rank < timings.size(); ++rank) {
    running[sets_[rank]] += timings[rank].compute;
    queued[sets_[rank]] += timings[rank].compute_queued;
    mean += timings[rank].compute / timings[rank].steps / static_cast<double>(timings.size());
  }
  std::vector<double> seconds(count_, mean);
  for (size_t set = 0; set < count_; ++set) {
    if (running[set] > 0) seconds[set] *= 1 + queued[set] / running[set];
  }
  comparison_.add(seconds);
}

std::vector<Finding> CpuSetComparison::analyze(Threshold threshold) {
  const std::vector<Finding> by_set = comparison_.analyze(threshold);
  return values_of(sets_, [&](size_t set) { return by_set[set]; });
}

}  // namespace braid
