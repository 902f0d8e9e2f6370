#include "runtime/plan/cost_model.h"

#include "parallel/pipeline/stage_partition.h"
#include "runtime/config/layout.h"

namespace braid {
namespace {

template <class Map, class Make>
const auto& memoized(Map& known, const typename Map::key_type& key, const Make& make) {
  const auto found = known.find(key);
  return (found != known.end() ? found : known.emplace(key, make()).first)->second;
}

ChunkBoundary chunk_boundary(const cost::Workload& load, CostSimulator& sim) {
  const int64_t slices = load.sequence_parallel ? 1 : load.topology.tensor;
  const int64_t whole = load.local_bytes();
  const int64_t slice = divide_up(load.local_elements(), slices) * load.element();
  if (slices > 1) sim.communicate({Axis::tensor, CommOp::Kind::all_gather, slices * slice});
  return {whole, slice, slices * slice > whole ? slices * slice : 0, sim.take_cost()};
}

}  // namespace

CostModel::CostModel(const Config& config, const Hardware& hardware, int world, LayerSpecs specs)
    : config_(config),
      model_(config.architecture()),
      specs_(std::move(specs)),
      hardware_(hardware),
      world_(world),
      precision_(hardware.resolve(config.train.precision)) {}

ResolvedLayout CostModel::resolve(const ParallelLayout& layout) const {
  const ParallelConfig& parallel = layout.parallel;
  const Topology topology =
      topology_of(parallel, config_.islands.count, world_, layout.shard_group);
  const Pipeline pipeline = Pipeline::of(parallel, topology.pipeline);
  const Sharding sharding =
      sharding_among(topology, sharding_of(layout.distributed, layout.shard_weights));
  const bool fuses = config_.train.kernels == KernelChoice::fused;
  const cost::Workload load{
      .model = model_,
      .topology = topology,
      .samples = layout.micro_batch * config_.train.loss.sequences_per_sample(),
      .length = model_.sequence_length / topology.context,
      .precision = precision_,
      .recompute = layout.recompute,
      .sequence_parallel = parallel.sequence && topology.tensor > 1,
      .overlap = parallel.overlap,
      .defers_wgrad = pipeline.defers_wgrad(),
      .shards_weights = layout.shard_weights,
      .on_gpu = hardware_.is_gpu,
      .fuses = fuses,
      .fuses_attention = fuses && config_.train.attention != AttentionBackend::reference,
      .isolates_documents = config_.data.isolate_documents.value_or(false),
      .pipelines_tensor = parallel.tensor_overlap.value_or(false) && topology.tensor > 1,
      .reduces_in_bf16 = parallel.reduce_dtype == ReduceDtype::bf16,
      .fp8_experts = config_.train.fp8_experts && precision_ == Precision::fp8,
      .optimizer = config_.optimizer.name,
      .has_bf16_moments = config_.optimizer.moments == MomentDtype::bf16,
      .offloads = config_.optimizer.offload,
      .has_pairs = config_.train.loss.takes_pairs()};
  const int64_t micro_batches = config_.largest_batch() / topology.replicas() / layout.micro_batch;
  return {layout, topology, pipeline, sharding, load, micro_batches, {hardware_, topology}};
}

const ModelShard& CostModel::shard(const ResolvedLayout& resolved) {
  const int tensor = resolved.topology.tensor;
  const int expert = resolved.topology.expert;
  return memoized(shards_, {tensor, expert},
                  [&] { return ModelShard(specs_(model_, {0, tensor}, {0, expert})); });
}

const LayerCostTable& CostModel::costs(const ResolvedLayout& resolved) {
  const cost::Workload& load = resolved.load;
  const Topology& grid = resolved.topology;
  return memoized(costs_,
                  {grid.tensor, grid.context, grid.expert, load.samples, load.recompute,
                   load.sequence_parallel, load.defers_wgrad, load.is_fp8() && load.shards_weights},
                  [&] {
                    cost::RankSimulator sim(hardware_, resolved.network, load);
                    return shard(resolved).simulate_layers(sim);
                  });
}

CostModel::PartitionKey CostModel::partition_key(const ResolvedLayout& resolved) {
  return {resolved.pipeline.stages, resolved.pipeline.chunks, resolved.layout.parallel.partition};
}

const std::vector<int64_t>& CostModel::boundaries(const ResolvedLayout& resolved) {
  return memoized(boundaries_, partition_key(resolved), [&] {
    return partition_layers(shard(resolved).layers(), resolved.pipeline,
                            resolved.layout.parallel.partition);
  });
}

const std::vector<StageState>& CostModel::states(const ResolvedLayout& resolved) {
  const Pipeline& pipeline = resolved.pipeline;
  const auto make = [&] {
    const std::vector<LayerSpec>& all = shard(resolved).layers();
    const std::vector<int64_t>& bounds = boundaries(resolved);
    std::vector<StageState> made;
    made.reserve(pipeline.stages);
    for (int stage = 0; stage < pipeline.stages; ++stage) {
      std::vector<const LayerSpec*> own;
      for (int vstage = stage; vstage < pipeline.virtual_stages(); vstage += pipeline.stages) {
        for (int64_t place = bounds[vstage]; place < bounds[vstage + 1]; ++place)
          own.push_back(&all[place]);
      }
      made.emplace_back(own, resolved.load, resolved.sharding, resolved.layout.parallel.bucket_mib);
    }
    return made;
  };
  return memoized(
      states_,
      {partition_key(resolved), resolved.topology.tensor, resolved.topology.expert,
       resolved.load.sequence_parallel, resolved.sharding, resolved.topology.shard_ranks(),
       resolved.load.defers_wgrad && resolved.sharding == Sharding::weights},
      make);
}

PipelinePlan CostModel::plan(const ResolvedLayout& resolved) {
  CostSimulator sim(hardware_, resolved.network);
  const Pipeline& pipeline = resolved.pipeline;
  const std::vector<int64_t>& bounds = boundaries(resolved);
  PipelinePlan plan{pipeline,
                    resolved.load.overlap,
                    resolved.sharding == Sharding::weights,
                    chunk_boundary(resolved.load, sim),
                    costs(resolved),
                    resolved.network,
                    hardware_,
                    count_forward_only(shard(resolved).layers(), bounds)};
  for (const StageState& state : states(resolved)) {
    StagePlan stage{.state = &state, .update = state.update(sim), .finish = state.finish(sim)};
    int layers = 0;
    for (size_t vstage = plan.stages.size(); vstage + 1 < bounds.size();
         vstage += pipeline.stages) {
      const Interval range{bounds[vstage], bounds[vstage + 1]};
      stage.chunks.push_back({range, layers, plan.layers.joined(range)});
      layers += static_cast<int>(range.size());
    }
    plan.stages.push_back(std::move(stage));
  }
  return plan;
}

}  // namespace braid
