#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

struct BenchOptions {
  bool has_model = false;  // if not, the config only names a device
  bool step = true;
  bool kernels = true;
  bool collectives = true;
  double seconds = 0;  // for each of those three
  bool as_json = false;
};

// `braid bench`: prints on rank 0. It reads no data and writes no run. All ranks must call.
void bench(const Config& config, const RankEnvironment& environment, const BenchOptions& options);

}  // namespace braid
