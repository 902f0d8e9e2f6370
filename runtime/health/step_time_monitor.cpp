#include "runtime/health/step_time_monitor.h"

#include <algorithm>

#include "utils/text.h"

namespace braid {
namespace {

// The job has no peers, so it must leave its usual range by a wide margin.
constexpr double kScatters = 2.5;

// A delay can cost a step more than its own length, so this share of a slowdown explains it.
constexpr double kExplainingShare = 1.0 / 3;

}  // namespace

void StepTimeMonitor::add(std::span<const Timing> timings) {
  ++samples_unexplained_;
  for (Series* series : all()) {
    const std::vector<double> by_rank = per_step(timings, series->field);
    const double seconds = series->uses_max ? std::ranges::max(by_rank) : low_median(by_rank);
    series->tracker.add(seconds, series->baseline.is_seeded() ? series->baseline.usual() : seconds);
    series->baseline.add(seconds);
  }
}

double StepTimeMonitor::step_seconds() const {
  return wall_.tracker.window().expected() + wall_.excess();
}

std::optional<JobSlowdown> StepTimeMonitor::analyze(Threshold threshold,
                                                    std::span<const RankVerdict> ranks,
                                                    double largest_delay) {
  threshold.seconds = std::max(threshold.seconds, kScatters * wall_.baseline.scatter());
  const Finding found = wall_.tracker.analyze(threshold, 0);
  if (wall_.tracker.window().is_ready()) {
    for (Series* series : all()) series->baseline.commit(!found.suspect);
  }
  const bool explained = found.suspect && largest_delay > kExplainingShare * found.excess;
  if (explained) samples_unexplained_ = 0;
  // A straggler that has just recovered is still in the window.
  const bool is_clear =
      static_cast<double>(samples_unexplained_) >= wall_.tracker.window().half_size();
  reported_ = found.slow && (reported_ || is_clear);
  if (!reported_) return {};
  Diagnosis diagnosis{cause(ranks),
                      concat("a step takes ", milliseconds_text(step_seconds()),
                             ", and used to take ", milliseconds_text(found.expected))};
  if (diagnosis.cause == Cause::experts)
    diagnosis.evidence += concat(". Routing has become uneven; ", kBalanceAdvice);
  const bool lacks_cores = queued_.excess() > kExplainingShare * wall_.excess();
  if (diagnosis.cause == Cause::throttling && lacks_cores)
    diagnosis.evidence += ". Its cores are busy, and its ranks wait for them";
  return JobSlowdown{step_seconds() / found.expected, diagnosis};
}

Cause StepTimeMonitor::cause(std::span<const RankVerdict> ranks) const {
  const double enough = kExplainingShare * wall_.excess();
  if (paused_.excess() > enough) return Cause::throttling;
  if (loading_.excess() > std::max(enough, compute_.excess())) return Cause::data;
  if (paused_.excess() + queued_.excess() > enough) return Cause::throttling;
  if (compute_.excess() < enough) {
    // If each layer overloads a different rank, none stands out, but all wait for every surplus.
    if (expert_ranks_ * surplus_.excess() > enough) return Cause::experts;
    return has_network_ ? Cause::network : Cause::throttling;
  }
  const auto throttled = std::ranges::count_if(
      ranks, [](const RankVerdict& rank) { return rank.gpu.is_forced_slow(); });
  return 2 * throttled > std::ssize(ranks) ? Cause::throttling : Cause::compute;
}

}  // namespace braid
