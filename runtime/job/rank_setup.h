#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"
#include "runtime/data/datasets.h"
#include "runtime/engine.h"

namespace braid {

// Of a config whose precision is resolved.
EngineOptions engine_options(const Config& config, at::Device device);

// What a rank works out alone, before it connects or allocates a weight. All that can be wrong with
// it is an InputError.
struct RankSetup {
  RankSetup(Config given, const RankEnvironment& rank_environment, Topology layout);
  RankSetup(const RankSetup&) = delete;
  RankSetup& operator=(const RankSetup&) = delete;

  EngineOptions engine_options() const { return braid::engine_options(config, device); }

  Config config;  // with its steps, data, device, precision and drills resolved
  RankEnvironment environment;
  Topology topology;
  Datasets data;
  at::Device device = at::kCPU;
};

}  // namespace braid
