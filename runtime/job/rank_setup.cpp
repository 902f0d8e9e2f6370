#include "runtime/job/rank_setup.h"

#include "kernels/gemm/gemm.h"
#include "runtime/config/checks.h"
#include "runtime/job/device.h"
#include "runtime/job/drill_targets.h"
#include "runtime/job/top1_routing.h"
#include "runtime/model/param_groups.h"

namespace braid {

static_assert(kFp8Multiple == kFp8Alignment);

RankSetup::RankSetup(Config given, const RankEnvironment& rank_environment, Topology layout)
    : config(std::move(given)),
      environment(rank_environment),
      topology(layout),
      data(config.data, {config.model.vocab, config.model.end_of_text}) {
  data.resolve(config.data);
  resolve_epochs(config, data.training().per_epoch());
  resolve_top1_routing(config);
  config.health.drills = resolve_drills(config, topology);
  resolve_device(config.train);
  device = init_device(config.train, environment);
}

// Any rank's part of a row of packed pairs then suits FP8 and the context ranks' zigzag.
BatchShape batch_shape(const Config& config, const Mesh& mesh, const ReferenceLogProbs* reference) {
  const int64_t length_multiple = kFp8Multiple * mesh.tensor().size() * mesh.context().size();
  return {config.largest_batch(),
          config.train.micro_batch,
          config.data.sequence_length,
          mesh.bridge().share(),
          {length_multiple, reference}};
}

EngineOptions engine_options(const Config& config, at::Device device) {
  const TrainConfig& train = config.train;
  const bool fuses = train.kernels == KernelChoice::fused;
  OptimizerConfig optimizer = config.optimizer;
  if (!optimizer.groups.empty())
    optimizer.groups = resolve_param_groups(config.architecture(), optimizer.groups);
  return {
      .parallel = config.parallel,
      .optimizer = optimizer,
      .dtype = train.precision == Precision::fp32 ? at::kFloat : at::kBFloat16,
      .kernels = fuses ? Kernels::fused_on(device).with(train.attention) : Kernels::reference(),
      .seed = static_cast<uint64_t>(train.seed),
      .recompute = train.recompute,
      .fp8 = train.precision == Precision::fp8,
      .recorder = device.is_cuda() && fuses && train.cuda_graphs ? cuda_graph_recorder : nullptr,
      .fp8_experts = train.fp8_experts,
      .staggers_gathers = true,
      .z_loss = train.z_loss};
}

}  // namespace braid
