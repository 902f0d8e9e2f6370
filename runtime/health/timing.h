#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "parallel/comm/topology.h"
#include "runtime/health/gpu_sensors.h"

// The timings that each rank reports to rank 0, for straggler detection.
namespace braid {

// One rank's seconds, summed over some steps.
struct Timing {
  double steps = 0;
  double wall = 0;
  double compute = 0;  // without waits for other ranks
  double loading = 0;
  double paused = 0;  // the process did not run at all; also counted in the other fields

  // Run-queue delay. `compute_queued` fell within compute on a CPU, and is excluded from `compute`.
  // `threads_queued` covers all threads at all times, plus observed steal time.
  double compute_queued = 0;
  double threads_queued = 0;

  // With expert parallelism: the experts' part of `compute`; the part of that spent on tokens
  // beyond an even share; the sum of the loads of their runs; and the number of runs.
  double experts = 0;
  double expert_surplus = 0;
  double expert_loads = 0;
  double expert_runs = 0;

  // On a GPU: host time to launch the non-expert compute, and the number of host-bound steps.
  double host = 0;
  double starved_steps = 0;

  // Exposed communication: per group, and with each adjacent pipeline stage.
  double tensor_waits = 0;
  double context_waits = 0;
  double expert_waits = 0;
  double data_waits = 0;
  double bridge_waits = 0;
  double previous_stage = 0;
  double next_stage = 0;

  Timing& operator+=(const Timing& more);

  // `load` is the local experts' tokens over an even share.
  void add_expert_run(double seconds, double load);

  // The mean over runs, if any.
  std::optional<double> expert_load() const;
};

// The field for waits along `axis`, or null if there is none.
double Timing::* waits_along(Axis axis);

// `field` divided by `steps`, by rank.
std::vector<double> per_step(std::span<const Timing> timings, double Timing::* field);

// The six values of Megatron-LM's StragglerDetector.elapsed().
struct Elapsed {
  double compute_ms = 0;          // total
  double longest_loading_ms = 0;  // of one interval
  GpuReadings gpu;
};

struct OuterSyncTime {
  double seconds = 0;
  double round_seconds = 0;  // since the previous sync ended
};

struct RankReport {
  static constexpr size_t kMaxSamples = 10;

  Elapsed elapsed;
  std::array<Timing, kMaxSamples> samples;  // in order; unused if `steps` is 0
  OuterSyncTime outer_sync;                 // the latest since the last report; zero if none

  // Merges adjacent steps if there are more than kMaxSamples.
  static RankReport of(const Elapsed& elapsed, std::span<const Timing> steps);

  Timing total() const;
};

// `seconds` is by rank. Returns the time of the last island to arrive, which waited for no other.
double outer_sync_seconds(std::span<const double> seconds, Topology topology);

struct RankIdentity {
  std::string host;
  int local_rank = 0;
  std::optional<std::string> gpu_uuid;
  uint64_t work = 0;     // peer group: equal ids should take equal time
  uint64_t cpu_set = 0;  // equal ids run on the same cores
};

struct Roster {
  Topology topology;
  std::vector<RankIdentity> ranks;

  // Whether transfers among `members` cross hosts or GPUs. If not, they are memory copies on the
  // ranks' own cores, which no network can slow.
  bool is_over_network(std::span<const int> members) const;
  bool has_network() const;
};

}  // namespace braid
