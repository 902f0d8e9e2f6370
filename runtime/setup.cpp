#include "runtime/setup.h"

#include "runtime/config/checks.h"
#include "runtime/health/layout_facts.h"
#include "runtime/launch/device.h"

namespace braid {

Setup::Setup(Config given, const RankEnvironment& rank_environment, Topology layout)
    : config(std::move(given)),
      environment(rank_environment),
      topology(layout),
      data(config.data, {config.model.vocab, config.model.end_of_text}) {
  data.resolve(config.data);
  resolve_epochs(config, data.training().per_epoch());
  config.health.drills = resolve_drills(config, topology);
  resolve_device(config.train);
  device = claim_device(config.train, environment);
}

EngineOptions engine_options(const Config& config, at::Device device) {
  const TrainConfig& train = config.train;
  return {config.parallel,
          config.optimizer,
          train.precision == Precision::bf16 ? at::kBFloat16 : at::kFloat,
          train.kernels == KernelChoice::fused ? Kernels::fused_on(device) : Kernels::reference(),
          static_cast<uint64_t>(train.seed),
          train.recompute};
}

}  // namespace braid
