#include "runtime/health/timing.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

bool are_apart(const RankIdentity& one, const RankIdentity& other) {
  return one.host != other.host || one.gpu_uuid != other.gpu_uuid;
}

}  // namespace

Timing& Timing::operator+=(const Timing& more) {
  for (double Timing::* field :
       {&Timing::steps,          &Timing::wall,         &Timing::compute,
        &Timing::loading,        &Timing::paused,       &Timing::compute_queued,
        &Timing::threads_queued, &Timing::experts,      &Timing::expert_surplus,
        &Timing::expert_loads,   &Timing::expert_runs,  &Timing::host,
        &Timing::starved_steps,  &Timing::tensor_waits, &Timing::context_waits,
        &Timing::expert_waits,   &Timing::data_waits,   &Timing::bridge_waits,
        &Timing::previous_stage, &Timing::next_stage}) {
    this->*field += more.*field;
  }
  return *this;
}

void Timing::add_expert_run(double seconds, double load) {
  compute += seconds;
  experts += seconds;
  if (load > 1) expert_surplus += seconds * (1 - 1 / load);
  expert_loads += load;
  ++expert_runs;
}

std::optional<double> Timing::expert_load() const {
  return expert_runs > 0 ? std::optional(expert_loads / expert_runs) : std::nullopt;
}

double Timing::* waits_along(Axis axis) {
  if (axis == Axis::tensor) return &Timing::tensor_waits;
  if (axis == Axis::context) return &Timing::context_waits;
  if (axis == Axis::expert) return &Timing::expert_waits;
  if (axis == Axis::data || axis == Axis::expert_data) return &Timing::data_waits;
  return axis == Axis::bridge ? &Timing::bridge_waits : nullptr;
}

std::vector<double> per_step(std::span<const Timing> timings, double Timing::* field) {
  std::vector<double> seconds;
  for (const Timing& timing : timings) seconds.push_back(timing.*field / timing.steps);
  return seconds;
}

RankReport RankReport::of(const Elapsed& elapsed, std::span<const Timing> steps) {
  RankReport report{elapsed};
  const size_t used = std::min(steps.size(), kMaxSamples);
  for (size_t i = 0; i < steps.size(); ++i) report.samples.at(i * used / steps.size()) += steps[i];
  return report;
}

Timing RankReport::total() const {
  Timing sum;
  for (const Timing& sample : samples) sum += sample;
  return sum;
}

double outer_sync_seconds(std::span<const double> seconds, Topology topology) {
  const size_t size = topology.island_ranks();
  double least = INFINITY;
  for (size_t first = 0; first < seconds.size(); first += size)
    least = std::min(least, std::ranges::max(seconds.subspan(first, size)));
  return least;
}

bool Roster::is_over_network(std::span<const int> members) const {
  return std::ranges::any_of(
      members, [&](int rank) { return are_apart(ranks[rank], ranks[members.front()]); });
}

bool Roster::has_network() const {
  return std::ranges::any_of(
      ranks, [&](const RankIdentity& rank) { return are_apart(rank, ranks.front()); });
}

}  // namespace braid
