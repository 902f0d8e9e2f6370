#include "runtime/health/straggler_analyzer.h"

#include <algorithm>
#include <set>

#include "runtime/health/statistics.h"
#include "utils/text.h"

namespace braid {
namespace {

// Healthy GPUs of one model differ by a few percent.
constexpr double kMinSlowdown = 0.05;
constexpr double kMinJobSlowdown = 0.1;

// Unlike a dedicated GPU, a healthy core is shared, as are its caches, and its speed varies by up
// to this much for seconds at a time.
constexpr double kCpuJitter = 0.5;
constexpr double kSocketJitter = 2;      // the same cores serve the sockets
constexpr double kCpuStallShare = 0.25;  // the share of time that a healthy core may stall

// An excess below either of these is too cheap to report.
constexpr double kMinShareOfStep = 0.02;
constexpr double kMinSeconds = 0.0005;

// Transfers vary far more than compute does.
constexpr double kMinLinkSlowdown = 0.5;

// With CPU jitter, short steps are merged into samples of this length. The first few are not, so
// that a rank that slows down early still has a baseline.
constexpr double kMinSampleSeconds = 0.05;
constexpr int64_t kUnmergedSamples = 4;

bool all_have_own_gpus(const Roster& roster) {
  std::set<std::string> gpus;
  for (const RankIdentity& rank : roster.ranks) {
    if (rank.gpu_uuid) gpus.insert(*rank.gpu_uuid);
  }
  return gpus.size() == roster.ranks.size();
}

double usual_clock(std::span<const RankReport> reports) {
  std::vector<double> slowness;  // negated, so that of two clocks the median is the faster
  for (const RankReport& report : reports) {
    if (const auto& clock = report.elapsed.gpu.clock_mhz) slowness.push_back(-*clock);
  }
  return -low_median(std::move(slowness));
}

// The max, since an island's step time excludes its waits for a slower island.
double job_seconds(std::span<const Timing> timings) {
  return std::ranges::max(timings, {}, &Timing::wall).wall;
}

double compute_outside_experts(const Timing& timing) {
  return (timing.compute - timing.experts) / timing.steps;
}

RankVerdict measurements_of(const RankReport& report) {
  const Timing total = report.total();
  const double scale = 1000 / std::max(total.steps, 1.0);
  return {.compute_ms = total.compute * scale,
          .loading_ms = total.loading * scale,
          .expert_load = total.expert_load(),
          .gpu = report.elapsed.gpu};
}

// Throttling that slows the steps slows the outer syncs too.
bool explains_outer_syncs(const std::optional<JobSlowdown>& steps, const JobSlowdown& outer_syncs) {
  return steps && steps->diagnosis.cause == Cause::throttling &&
         steps->slowdown > outer_syncs.slowdown;
}

}  // namespace

StragglerAnalyzer::StragglerAnalyzer(const Roster& roster)
    : has_own_gpus_(all_have_own_gpus(roster)),
      merged_(roster.ranks.size()),
      compute_(values_of(roster.ranks, &RankIdentity::work)),
      experts_(values_of(roster.ranks, &RankIdentity::work)),
      loading_(std::vector<uint64_t>(roster.ranks.size())),  // one peer group
      cpu_sets_(roster),
      ranks_(roster.ranks.size()),
      links_(roster),
      step_time_(roster),
      outer_syncs_(roster) {}

Verdict StragglerAnalyzer::analyze(std::span<const RankReport> reports) {
  is_host_bound_ = std::ranges::any_of(reports, [](const RankReport& report) {
    return 2 * report.total().starved_steps > report.total().steps;
  });
  for (size_t i = 0; i < RankReport::kMaxSamples; ++i) take_sample(reports, i);
  const double step = step_time_.step_seconds();
  const std::vector<Timing> totals = values_of(reports, &RankReport::total);
  const auto threshold = [&](double relative, double share_of_step, double jitter = kCpuJitter) {
    return Threshold{relative, std::max(share_of_step * step, kMinSeconds),
                     is_steady() ? 0 : jitter, job_seconds(totals)};
  };
  const Threshold of_compute = threshold(kMinSlowdown, kMinShareOfStep);
  const std::vector<Finding> compute = compute_.analyze(of_compute);
  const std::vector<ExpertFinding> experts = experts_.analyze(of_compute);
  const std::vector<Finding> loading = loading_.analyze(threshold(0, kMinSlowdown));
  const std::vector<Finding> cpu_sets = cpu_sets_.analyze(of_compute);
  const double least_stalled = is_steady() ? kMinSlowdown : kCpuStallShare;
  const double clock = usual_clock(reports);

  Verdict verdict;
  std::vector<double> delays;
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    const RankMonitor::Evidence evidence{compute[rank],  experts[rank], loading[rank],
                                         cpu_sets[rank], least_stalled, clock};
    verdict.ranks.push_back(measurements_of(reports[rank]));
    ranks_[rank].analyze(evidence, verdict.ranks.back());
    delays.push_back(ranks_[rank].delay(evidence, verdict.ranks.back(), step));
  }
  blame_links(threshold(kMinLinkSlowdown, kMinSlowdown, kSocketJitter), delays, verdict.ranks);
  verdict.job =
      step_time_.analyze(threshold(kMinJobSlowdown, 0), verdict.ranks, std::ranges::max(delays));
  const std::optional<JobSlowdown> outer_syncs =
      outer_syncs_.analyze(reports, is_steady() ? kMinLinkSlowdown : kSocketJitter);
  if (outer_syncs && !explains_outer_syncs(verdict.job, *outer_syncs)) verdict.job = outer_syncs;
  return verdict;
}

void StragglerAnalyzer::take_sample(std::span<const RankReport> reports, size_t index) {
  const auto lacks_it = [&](const RankReport& report) {
    return report.samples.at(index).steps == 0;
  };
  if (std::ranges::any_of(reports, lacks_it)) return;
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    Timing sample = reports[rank].samples.at(index);
    // When host-bound, the slowest host's GPU idles within its compute, while the others drain
    // their queues and then wait. Only host times are comparable.
    if (is_host_bound_) sample.compute = std::max(sample.compute, sample.host + sample.experts);
    if (is_steady()) sample.threads_queued = 0;  // the GPUs do not wait for their hosts
    merged_[rank] += sample;
  }
  const bool is_too_short = !is_steady() && job_seconds(merged_) < kMinSampleSeconds;
  if (is_too_short && samples_ >= kUnmergedSamples) return;
  if (samples_++ > 0) compare(merged_);  // the first step is warm-up
  std::ranges::fill(merged_, Timing{});
}

void StragglerAnalyzer::compare(std::span<const Timing> timings) {
  const std::vector<double> compute = compute_.add(values_of(timings, compute_outside_experts));
  const std::vector<double> experts = experts_.add(timings);
  const std::vector<double> loading = loading_.add(per_step(timings, &Timing::loading));
  cpu_sets_.add(timings);
  links_.add(timings);
  step_time_.add(timings);
  const std::vector<double> paused = per_step(timings, &Timing::paused);
  const std::vector<double> queued = per_step(timings, &Timing::threads_queued);
  const double typical_pause = low_median(paused);
  const double step = step_time_.step_seconds();
  for (size_t rank = 0; rank < timings.size(); ++rank) {
    ranks_[rank].add(
        {compute[rank] + experts[rank], loading[rank], paused[rank] - typical_pause, queued[rank]},
        timings[rank], step);
  }
}

// Adds the links' cost to `delays`. Run-queue delay also holds up a transfer.
void StragglerAnalyzer::blame_links(Threshold threshold, std::vector<double>& delays,
                                    std::vector<RankVerdict>& ranks) {
  std::vector<double> holdups = delays;
  for (size_t rank = 0; rank < ranks.size(); ++rank) holdups[rank] += ranks_[rank].threads_queued();
  const std::vector<std::optional<SlowLink>> blames = links_.analyze(threshold, holdups);
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::optional<SlowLink>& blame = blames[rank];
    if (!blame) continue;
    delays[rank] += blame->finding.excess;
    // Relative to the rank's own work, like the other causes.
    const double busy = (ranks[rank].compute_ms + ranks[rank].loading_ms) / 1000;
    ranks[rank].slowdown = 1 + blame->finding.excess / (busy + blame->finding.expected);
    ranks[rank].diagnosis = {
        Cause::network,
        comparison_text(concat("its ", name_of(blame->axis), " transfers take"), blame->finding)};
  }
}

}  // namespace braid
