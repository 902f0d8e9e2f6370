#include "runtime/health/judge.h"

#include <algorithm>

#include "utils/text.h"

namespace braid {
namespace {

// Healthy GPUs of one model differ by a few percent.
constexpr double kLeastSlowdown = 0.05;
constexpr double kLeastJobSlowdown = 0.1;

// A healthy core, unlike a GPU, shares its caches or itself with whatever else runs, and its speed
// wanders by up to this much for seconds at a time.
constexpr double kCoreWander = 0.5;
constexpr double kSocketWander = 2;  // the same cores serve the sockets

// Under either of these, an excess costs the job too little to name anyone.
constexpr double kLeastShareOfStep = 0.02;
constexpr double kLeastSeconds = 0.0005;

// Transfers vary far more than compute does.
constexpr double kLeastLinkSlowdown = 0.5;

// A machine's speed flickers, so short steps are joined into samples of this long. The first few
// are not: they are all the past that there is, should a rank slow down at once.
constexpr double kLeastSampleSeconds = 0.05;
constexpr int64_t kUnjoinedSamples = 4;

std::vector<uint64_t> works_of(const Roster& roster) {
  std::vector<uint64_t> works;
  works.reserve(roster.ranks.size());
  for (const RankIdentity& rank : roster.ranks) works.push_back(rank.work);
  return works;
}

std::vector<double> per_step(std::span<const Timing> timings, double Timing::* field) {
  std::vector<double> seconds;
  for (const Timing& timing : timings) seconds.push_back(timing.*field / timing.steps);
  return seconds;
}

double usual_clock(std::span<const RankReport> reports) {
  std::vector<double> slowness;  // negated, so that of two clocks the median is the faster
  for (const RankReport& report : reports) {
    if (const auto& clock = report.elapsed.gpu.clock_mhz) slowness.push_back(-*clock);
  }
  return -low_median(std::move(slowness));
}

RankVerdict measurements_of(const RankReport& report) {
  const Timing total = report.total();
  const double scale = 1000 / std::max(total.steps, 1.0);
  return {.compute_ms = total.compute * scale,
          .loading_ms = total.loading * scale,
          .gpu = report.elapsed.gpu};
}

std::string comparison_text(const char* what, const Finding& finding) {
  return concat(what, ' ', milliseconds_text(finding.expected + finding.excess),
                " a step, against ", milliseconds_text(finding.expected),
                finding.against_past ? " in its own past" : " for its peers");
}

// Says how, if the GPU's clock accounts for half of `slowdown` or is being forced down.
std::optional<std::string> gpu_throttling(const GpuReadings& gpu, double usual_mhz,
                                          double slowdown) {
  const bool runs_slow = gpu.clock_mhz && usual_mhz > *gpu.clock_mhz * (1 + slowdown) / 2;
  if (!runs_slow && !gpu.is_forced_slow()) return {};
  std::vector<std::string> facts = gpu.throttle_reasons();
  if (gpu.temperature_c) facts.push_back(concat(*gpu.temperature_c, " C"));
  if (gpu.clock_mhz) facts.push_back(concat(*gpu.clock_mhz, " MHz against ", usual_mhz));
  return join(facts, ", ");
}

}  // namespace

Judge::Judge(const Roster& roster)
    : on_gpus_(roster.ranks.at(0).gpu_uuid.has_value()),
      joined_(roster.ranks.size()),
      compute_(works_of(roster)),
      loading_(std::vector<uint64_t>(roster.ranks.size())),  // every rank loads as much
      paused_(roster.ranks.size()),
      is_paused_(roster.ranks.size()),
      links_(roster) {}

Verdict Judge::judge(std::span<const RankReport> reports) {
  for (size_t i = 0; i < RankReport::kMostSamples; ++i) take_sample(reports, i);
  const double passed = reports.front().total().whole;
  const auto bar = [&](double relative, double share_of_step, double wander = kCoreWander) {
    return Bar{relative, std::max(share_of_step * pace_.step_seconds(), kLeastSeconds),
               on_gpus_ ? 0 : wander, passed};
  };
  const std::vector<Finding> compute = compute_.judge(bar(kLeastSlowdown, kLeastShareOfStep));
  const std::vector<Finding> loading = loading_.judge(bar(0, kLeastSlowdown));
  const double clock = usual_clock(reports);

  Verdict verdict;
  std::vector<bool> suspects;
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    verdict.ranks.push_back(measurements_of(reports[rank]));
    diagnose({compute[rank], loading[rank], lasting_pauses(rank), clock}, verdict.ranks.back());
    // Enough to account for a slow link or a slow job, even if it has not yet been named.
    suspects.push_back(std::max(compute[rank].excess, loading[rank].excess) >
                           kLeastSlowdown * pace_.step_seconds() ||
                       paused_[rank].in_all() > kLeastShareOfStep);
  }
  blame_links(bar(kLeastLinkSlowdown, kLeastSlowdown, kSocketWander), suspects, verdict.ranks);
  verdict.job =
      pace_.judge(bar(kLeastJobSlowdown, 0), verdict.ranks, std::ranges::count(suspects, true) > 0);
  return verdict;
}

void Judge::take_sample(std::span<const RankReport> reports, size_t index) {
  const auto lacks_it = [&](const RankReport& report) {
    return report.samples.at(index).steps == 0;
  };
  if (std::ranges::any_of(reports, lacks_it)) return;
  for (size_t rank = 0; rank < reports.size(); ++rank)
    joined_[rank] += reports[rank].samples.at(index);
  if (samples_ >= kUnjoinedSamples && joined_.front().whole < kLeastSampleSeconds) return;
  if (samples_++ > 0) compare(joined_);  // the first step warms everything up
  std::ranges::fill(joined_, Timing{});
}

void Judge::compare(std::span<const Timing> timings) {
  compute_.add(per_step(timings, &Timing::compute));
  loading_.add(per_step(timings, &Timing::loading));
  links_.add(timings);
  pace_.add(timings);
  const std::vector<double> paused = per_step(timings, &Timing::paused);
  const double typical = low_median(paused);
  for (size_t rank = 0; rank < timings.size(); ++rank) {
    paused_[rank].add((paused[rank] - typical) * timings[rank].steps, timings[rank].whole);
  }
}

double Judge::lasting_pauses(size_t rank) {
  const double share = paused_[rank].repeated();
  is_paused_[rank] = share > (is_paused_[rank] ? kLeastSlowdown / 2 : kLeastSlowdown);
  return is_paused_[rank] ? std::min(share, 0.99) : 0;
}

void Judge::diagnose(const Evidence& evidence, RankVerdict& rank) {
  const auto& [compute, loading, paused, usual_clock_mhz] = evidence;
  const double expected = compute.expected + loading.expected;
  if (expected > 0) rank.slowdown = 1 + (compute.excess + loading.excess) / expected;
  const bool is_slow = compute.slow || loading.slow;
  const double from_pauses = 1 / (1 - paused);
  // The pauses are remembered for longer, so they may explain only a part of a recent slowdown.
  if (paused > 0 && (!is_slow || 4 * paused > 1 - 1 / rank.slowdown)) {
    rank.slowdown = std::max(rank.slowdown, from_pauses);
    rank.diagnosis = {Cause::throttling, concat("its process is stopped for ",
                                                fixed(paused * 100, 0), "% of the time")};
  } else if (loading.slow && (!compute.slow || loading.excess > compute.excess)) {
    rank.diagnosis = {Cause::data, comparison_text("loading takes", loading)};
  } else if (compute.slow) {
    const std::string times = comparison_text("it computes for", compute);
    const auto throttling = gpu_throttling(rank.gpu, usual_clock_mhz, rank.slowdown);
    rank.diagnosis = throttling ? Diagnosis{Cause::throttling, concat(*throttling, "; ", times)}
                                : Diagnosis{Cause::compute, times};
  }
}

void Judge::blame_links(Bar bar, const std::vector<bool>& excused,
                        std::vector<RankVerdict>& ranks) {
  const std::vector<std::optional<LinkBlame>> blames = links_.judge(bar, excused);
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::optional<LinkBlame>& blame = blames[rank];
    if (!blame || ranks[rank].diagnosis) continue;
    // As the other causes are measured against its work, so is this.
    const double busy = (ranks[rank].compute_ms + ranks[rank].loading_ms) / 1000;
    ranks[rank].slowdown = 1 + blame->finding.excess / (busy + blame->finding.expected);
    const std::string what = concat("its ", name_of(blame->axis), " transfers take");
    ranks[rank].diagnosis = {Cause::network, comparison_text(what.c_str(), blame->finding)};
  }
}

}  // namespace braid
