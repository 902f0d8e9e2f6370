#include "runtime/health/rank_monitor.h"

#include <algorithm>

#include "utils/text.h"

namespace braid {
namespace {

constexpr double kMinPausedShare = 0.05;

// A sample is a stall if its excess is this much of a step.
constexpr double kStallShareOfStep = 0.5;

// The EMA weight of each GPU clock reading.
constexpr double kClockSmoothing = 0.1;

// Hysteresis, as in SlowdownTracker.
bool passes(double share, double limit, bool has_passed) {
  return share > (has_passed ? limit / 2 : limit);
}

double slowdown_from(double lost_share) { return 1 / (1 - std::min(lost_share, 0.99)); }

std::string percent_text(double share) {
  return fixed(std::min(share, 1.0) * 100, 0) + "% of the time";
}

std::string popularity_text(const ExpertFinding& experts) {
  return concat("its experts are popular, with ", fixed(experts.load, 2),
                " times an even share of the tokens, and ", comparison_text("take", experts.time),
                ". Its hardware is fine; ", kBalanceAdvice);
}

std::string slow_compute_text(const RankMonitor::Evidence& evidence) {
  if (!evidence.compute.slow) return comparison_text("its experts take", evidence.experts.time);
  const bool has_experts = evidence.experts.time.expected > 0;
  return comparison_text(has_experts ? "outside its experts it computes for" : "it computes for",
                         evidence.compute);
}

}  // namespace

void RankMonitor::add(const Excess& excess, const Timing& sample, double usual_step_seconds) {
  paused_.add(excess.paused * sample.steps, sample.wall);
  threads_queued_.add(excess.threads_queued, 0);
  const double own = std::max(excess.compute, excess.loading);
  const bool is_stall = own > kStallShareOfStep * usual_step_seconds;
  stalled_.add(is_stall ? own * sample.steps : 0, sample.wall);
  if (is_stall) stall_cause_ = excess.loading > excess.compute ? Cause::data : Cause::compute;
}

void RankMonitor::analyze(const Evidence& evidence, RankVerdict& rank) {
  const double expected =
      evidence.compute.expected + evidence.experts.time.expected + evidence.loading.expected;
  // Clamped, or a straggler's only peer would seem very fast.
  const double excess = std::max(evidence.work_excess() + evidence.loading.excess, 0.0);
  if (expected > 0) rank.slowdown = 1 + excess / expected;
  rank.diagnosis = diagnose_trends(evidence, rank);

  is_paused_ = passes(paused_.repeated(), kMinPausedShare, is_paused_);
  const double paused = std::max(paused_.repeated(), paused_.recent());
  // Load imbalance explains neither pauses nor stalls.
  const bool is_at_fault = rank.diagnosis && rank.diagnosis->cause != Cause::experts;
  if (is_at_fault || is_paused_) stalled_.forget();  // already explained
  const double stalled = stalled_.repeated();
  is_stalling_ = passes(stalled, evidence.least_stalled_share, is_stalling_);
  const Finding& cores = evidence.cpu_set;
  const double from_cores = cores.slow ? 1 + cores.excess / cores.expected : 1;

  // The pause window is longer than a TimingWindow, so pauses need explain only a quarter.
  if (is_paused_ && (!is_at_fault || 4 * paused > 1 - 1 / rank.slowdown)) {
    rank.slowdown = std::max(rank.slowdown, slowdown_from(paused));
    rank.diagnosis = {Cause::throttling,
                      "its process has lately been stopped for at least " + percent_text(paused)};
  } else if (is_stalling_) {
    rank.slowdown = std::max(rank.slowdown, slowdown_from(stalled));
    rank.diagnosis = {stall_cause_, "it stalls again and again, for " + percent_text(stalled)};
  } else if (from_cores > (is_at_fault ? rank.slowdown : 1)) {
    rank.slowdown = from_cores;
    rank.diagnosis = {Cause::throttling, concat("its cores are busier than ",
                                                cores.against_baseline ? "they were" : "its peers'",
                                                ", and it waits for them")};
  }
  if (const std::optional<double> clock = rank.gpu.clock_mhz; clock && !evidence.compute.suspect) {
    const double before = healthy_clock_mhz_.value_or(*clock);
    healthy_clock_mhz_ = before + kClockSmoothing * (*clock - before);
  }
}

double RankMonitor::delay(const Evidence& evidence, const RankVerdict& rank,
                          double step_seconds) const {
  // A straggler is equally slow inside its transfers, where it is not measured.
  if (rank.diagnosis)
    return std::max(step_seconds * (1 - 1 / rank.slowdown), evidence.work_excess());
  return std::max(
      {evidence.work_excess(), evidence.loading.excess, paused_.recent() * step_seconds});
}

std::optional<Diagnosis> RankMonitor::diagnose_trends(const Evidence& evidence,
                                                      const RankVerdict& rank) const {
  const bool computes_slowly = evidence.compute.slow || evidence.experts.slow;
  if (evidence.loading.slow &&
      (!computes_slowly || evidence.loading.excess > evidence.work_excess())) {
    return Diagnosis{Cause::data, comparison_text("loading takes", evidence.loading)};
  }
  if (!computes_slowly) {
    if (!evidence.experts.popular) return {};
    return Diagnosis{Cause::experts, popularity_text(evidence.experts)};
  }
  const std::string times = slow_compute_text(evidence);
  const std::optional<std::string> throttling = gpu_throttling(rank, evidence.peers_clock_mhz);
  return throttling ? Diagnosis{Cause::throttling, concat(*throttling, "; ", times)}
                    : Diagnosis{Cause::compute, times};
}

// The evidence, if the GPU is throttled or its clock explains half of the slowdown.
std::optional<std::string> RankMonitor::gpu_throttling(const RankVerdict& rank,
                                                       double peers_mhz) const {
  const GpuReadings& gpu = rank.gpu;
  // Prefer its own healthy clock: peers that wait for it draw less power, and boost.
  const double usual_mhz = std::min(peers_mhz, healthy_clock_mhz_.value_or(peers_mhz));
  const bool runs_slow = gpu.clock_mhz && usual_mhz > *gpu.clock_mhz * (1 + rank.slowdown) / 2;
  if (!runs_slow && !gpu.is_forced_slow()) return {};
  std::vector<std::string> facts = gpu.throttle_reasons();
  if (gpu.temperature_c) facts.push_back(concat(*gpu.temperature_c, " C"));
  if (gpu.clock_mhz) facts.push_back(concat(*gpu.clock_mhz, " MHz against ", fixed(usual_mhz, 0)));
  return join(facts, ", ");
}

std::string comparison_text(const std::string& what, const Finding& finding) {
  return concat(what, ' ', milliseconds_text(finding.expected + finding.excess),
                " a step, against ", milliseconds_text(finding.expected),
                finding.against_baseline ? " in its own past" : " for its peers");
}

}  // namespace braid
