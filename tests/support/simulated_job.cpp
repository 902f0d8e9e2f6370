#include "tests/support/simulated_job.h"

#include <algorithm>

#include "utils/text.h"

namespace braid::test {
namespace {

constexpr int kGpusToAHost = 8;

Roster roster_of(const SimulatedJob::Options& options) {
  Roster roster{options.topology};
  for (int rank = 0; rank < options.topology.world(); ++rank) {
    const auto stage = static_cast<uint64_t>(options.topology.coordinates(rank).stage);
    roster.ranks.push_back({concat("node", rank / kGpusToAHost), rank % kGpusToAHost,
                            options.on_gpus ? std::optional(concat("GPU-", rank)) : std::nullopt,
                            options.uneven_stages ? stage : 0});
  }
  return roster;
}

}  // namespace

SimulatedJob::SimulatedJob(const Options& options)
    : options_(options), roster_(roster_of(options)), judge_(roster_), random_(options.seed) {}

std::vector<Timing> SimulatedJob::step() {
  const double warm_up = ++step_ == 1 ? 20 : 1;
  std::vector<Timing> timings;
  for (int rank = 0; rank < options_.topology.world(); ++rank) {
    const int stage = options_.topology.coordinates(rank).stage;
    const double work = options_.uneven_stages ? 1 + 0.3 * (stage % 4) : 1;
    Timing timing{.steps = 1,
                  .compute = noisy(work) * warm_up,
                  .loading = noisy(0.01),
                  .tensor_waits = options_.topology.tensor > 1 ? noisy(0.1) : 0,
                  .data_waits = options_.topology.data > 1 ? noisy(0.1) : 0,
                  .previous_stage = noisy(0.02),
                  .next_stage = noisy(0.02)};
    if (disturb) disturb(rank, step_, timing);
    timings.push_back(timing);
  }
  add_waits(timings);
  return timings;
}

// A group's transfer takes as long as its slowest member's, and starts when its last one arrives.
void SimulatedJob::add_waits(std::vector<Timing>& timings) const {
  const Topology topology = options_.topology;
  const auto busy = [](const Timing& timing) { return timing.compute + timing.loading; };
  for (const auto& [axis, field] :
       {std::pair{Axis::tensor, &Timing::tensor_waits}, {Axis::data, &Timing::data_waits}}) {
    std::vector<double> arrival(timings.size());
    std::vector<double> transfer(timings.size());
    for (int rank = 0; rank < topology.world(); ++rank) {
      const int group = topology.first_in_group(axis, rank);
      arrival[group] = std::max(arrival[group], busy(timings[rank]));
      transfer[group] = std::max(transfer[group], timings[rank].*field);
    }
    for (int rank = 0; rank < topology.world(); ++rank) {
      const int group = topology.first_in_group(axis, rank);
      timings[rank].*field = transfer[group] + arrival[group] - busy(timings[rank]);
    }
  }
  double whole = 0;
  for (const Timing& timing : timings) {
    whole = std::max(
        whole, busy(timing) + std::max(timing.tensor_waits, timing.data_waits) + timing.next_stage);
  }
  for (Timing& timing : timings) timing.whole = whole;
}

Verdict SimulatedJob::report() {
  std::vector<std::vector<Timing>> by_rank(options_.topology.world());
  for (int i = 0; i < options_.steps_to_a_report; ++i) {
    const std::vector<Timing> timings = step();
    for (size_t rank = 0; rank < timings.size(); ++rank) by_rank[rank].push_back(timings[rank]);
  }
  std::vector<RankReport> reports;
  for (int rank = 0; rank < options_.topology.world(); ++rank) {
    Elapsed elapsed;
    if (options_.on_gpus) elapsed.gpu = {64, 690, 100, 1755, /*the power cap*/ 0x4};
    if (disturb_gpu) disturb_gpu(rank, elapsed.gpu);
    reports.push_back(RankReport::of(elapsed, by_rank[rank]));
    if (meeting) reports.back().meeting = meeting(rank);
  }
  Verdict verdict = judge_.judge(reports);
  verdict.step = step_;
  return verdict;
}

}  // namespace braid::test
