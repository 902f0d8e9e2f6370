#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "parallel/comm/topology.h"
#include "runtime/health/gpu_sensors.h"

// What each rank tells rank 0.
namespace braid {

// One rank's seconds, summed over some steps.
struct Timing {
  double steps = 0;
  double wall = 0;
  double compute = 0;  // without waits for other ranks
  double loading = 0;
  double paused = 0;  // in which the process did not run at all; they are within the others too

  // Run-queue delay: ready to run, but without a core. The first fell within the compute, on a CPU,
  // and is left out of that. The second is of all the process's threads, at any time, with the
  // steal time that was seen.
  double compute_queued = 0;
  double threads_queued = 0;

  // If experts are shared out: their part of the compute, and the part of that which went to tokens
  // beyond an even share. Then the sum of their loads, each time that they ran, and how often.
  double experts = 0;
  double expert_surplus = 0;
  double expert_loads = 0;
  double expert_runs = 0;

  // On a GPU: the host's time in queueing the compute, other than the experts', and the steps in
  // which the GPU kept up with it.
  double host = 0;
  double starved_steps = 0;

  // Waits: for each group, and for transfers with each neighbouring stage.
  double tensor_waits = 0;
  double context_waits = 0;
  double expert_waits = 0;
  double data_waits = 0;
  double bridge_waits = 0;
  double previous_stage = 0;
  double next_stage = 0;

  Timing& operator+=(const Timing& more);

  // `load` is their tokens over an even share.
  void add_expert_run(double seconds, double load);

  // The mean, if they ran.
  std::optional<double> expert_load() const;
};

// The field for waits in that axis's groups, or null if there is none.
double Timing::* waits_along(Axis axis);

// One of the fields, by rank.
std::vector<double> per_step(std::span<const Timing> timings, double Timing::* field);

// Megatron's six values.
struct Elapsed {
  double compute_ms = 0;          // in all
  double longest_loading_ms = 0;  // of one interval
  GpuReadings gpu;
};

// A meeting of the islands.
struct OuterSyncTime {
  double seconds = 0;
  double round_seconds = 0;  // since the end of the one before
};

struct RankReport {
  static constexpr size_t kMaxSamples = 10;

  Elapsed elapsed;
  std::array<Timing, kMaxSamples> samples;  // in order; those of no steps are unused
  OuterSyncTime outer_sync;  // the last since the report before; of no time if there was none

  // Joins neighbouring steps if there are more than fit.
  static RankReport of(const Elapsed& elapsed, std::span<const Timing> steps);

  Timing total() const;
};

// Of a meeting, given by rank: the time of the island that came last, and so waited for no other.
double outer_sync_seconds(std::span<const double> seconds, Topology topology);

struct RankIdentity {
  std::string host;
  int local_rank = 0;
  std::optional<std::string> gpu_uuid;
  uint64_t work = 0;     // ranks with the same number should take the same time
  uint64_t cpu_set = 0;  // ranks with the same number run on the same cores
};

struct Roster {
  Topology topology;
  std::vector<RankIdentity> ranks;

  // Whether transfers among them go from host to host, or from GPU to GPU. Any others are copies by
  // the cores that the ranks compute on, and no network can slow them.
  bool is_over_network(std::span<const int> members) const;
  bool has_network() const;
};

}  // namespace braid
