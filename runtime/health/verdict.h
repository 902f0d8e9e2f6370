#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/health/timing.h"
#include "utils/json_text.h"

namespace braid {

// The straggler detector's results, and their JSON and text forms.
enum class Cause : uint8_t { compute, data, throttling, network, experts };

constexpr const char* kBalanceAdvice = "raise model.balance_loss to spread the tokens";

const char* name_of(Cause cause);

struct Diagnosis {
  Cause cause;
  std::string evidence;  // human-readable
};

struct RankVerdict {
  double compute_ms = 0;  // per step, since the last report
  double loading_ms = 0;
  std::optional<double> expert_load;   // its experts' tokens, over an even share
  double slowdown = 1;                 // actual over expected time, at least 1
  std::optional<Diagnosis> diagnosis;  // of a straggler
  GpuReadings gpu;
};

// A job-wide slowdown that no straggler explains.
struct JobSlowdown {
  double slowdown;
  Diagnosis diagnosis;
  bool of_outer_syncs = false;  // the outer syncs are slow, not the steps
};

struct Verdict {
  int64_t step = 0;  // the last that the report covers
  std::vector<RankVerdict> ranks;
  std::optional<JobSlowdown> job;

  std::vector<int> stragglers() const;
};

// A rank's host and coordinates and, if `verdict` has them, its timings.
Json rank_json(const Roster& roster, const Verdict& verdict, int rank);
Json slowdown_json(const JobSlowdown& job);

// "rank 3 (node7, GPU 3) is 12% slower, from compute: ..."
std::string straggler_text(const Roster& roster, const Verdict& verdict, int rank);
std::string slowdown_text(const JobSlowdown& job);

}  // namespace braid
