#pragma once

#include <string>

#include "utils/host.h"

namespace braid {

// braidrun sets these.
inline constexpr const char* kLaunchTimeVariable = "BRAID_LAUNCH_TIME";
inline constexpr const char* kLauncherFolderVariable = "BRAID_LAUNCHER_FOLDER";
inline constexpr const char* kOldRunVariable = "BRAID_RUN_WAS";
inline constexpr const char* kNewRunVariable = "BRAID_RUN_IS";
inline constexpr const char* kAttemptVariable = "BRAID_ATTEMPT";

// What a launcher tells a rank: through the variables of torchrun, Open MPI, MPICH, Intel MPI,
// Slurm or Cray's PALS. The defaults are those of a lone rank.
struct RankEnvironment {
  int rank = 0;
  int world = 1;
  int local_rank = 0;
  int local_world = 1;
  std::string store_host;
  int store_port = 0;
  bool launcher_serves_store = false;  // if not, rank 0 does
  std::string job_name;                // keeps out ranks of another job that has the same port
  double launch_time = 0;              // since 1970: the launcher's start, or else this process's

  bool one_machine() const { return local_world == world; }

  // Throws InputError if a variable is missing or makes no sense.
  static RankEnvironment read();
};

// False only if a launcher says so. It never throws.
bool is_rank_zero();

}  // namespace braid
