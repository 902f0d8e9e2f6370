#pragma once

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"
#include "runtime/data/batch_loader.h"
#include "runtime/data/datasets.h"
#include "runtime/engine.h"

namespace braid {

// These two translate a resolved config.
EngineOptions engine_options(const Config& config, at::Device device);
BatchShape batch_shape(const Config& config, const Mesh& mesh,
                       const ReferenceLogProbs* reference = nullptr);

// What a rank resolves alone, before it connects or allocates a weight. Throws only InputError.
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
