#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/bootstrap/store.h"

namespace braid {

// One start of a job's ranks.
struct Attempt {
  std::string name;  // unique
  Store store;       // with no key of an earlier one
};

struct RankProcess {
  int pid = 0;
  std::string host;
};

// Serves the job's store or connects to it, as the environment says.
Store open_store(const RankEnvironment& environment);

// Returns when all ranks have come. Throws if one has not after `seconds`.
Attempt join_attempt(const Store& store, int rank, int world, double seconds);

// Of ranks that have joined the attempt whose store this is.
std::vector<RankProcess> processes_of(const Store& store, const std::vector<int>& ranks);

// Returns when `world` ranks have called with this `point`, or after `seconds`.
void store_barrier(const Store& store, const std::string& point, int world, double seconds);

std::string new_attempt_name();

// How long a rank may take to reach main(), in which time it can show no progress.
inline constexpr double kJoinTimeoutSeconds = 600;

}  // namespace braid
