#include "runtime/plan/pieces.h"

#include "parallel/pipeline/stage_partition.h"
#include "runtime/config/layout.h"

namespace braid {
namespace {

template <class Map, class Make>
const auto& remembered(Map& known, const typename Map::key_type& key, const Make& make) {
  const auto found = known.find(key);
  return (found != known.end() ? found : known.emplace(key, make()).first)->second;
}

}  // namespace

Pieces::Pieces(const Config& config, const Hardware& hardware, int world)
    : config_(config),
      model_(config.architecture()),
      hardware_(hardware),
      world_(world),
      precision_(hardware.resolve(config.train.precision)) {}

Situation Pieces::situation(const Arrangement& arrangement) const {
  const ParallelConfig& parallel = arrangement.parallel;
  const Topology topology = topology_of(parallel, config_.islands.count, world_);
  const Pipeline pipeline = Pipeline::of(parallel, topology.pipeline);
  const Sharding sharding =
      sharding_among(topology, sharding_of(arrangement.distributed, arrangement.shard_weights));
  const bool fuses = config_.train.kernels == KernelChoice::fused;
  const dry::Workload load{
      .topology = topology,
      .samples = arrangement.micro_batch,
      .length = model_.sequence_length / topology.context,
      .hidden = model_.hidden,
      .precision = precision_,
      .recompute = arrangement.recompute,
      .splits_stream = parallel.sequence && topology.tensor > 1,
      .overlap = parallel.overlap,
      .defers = pipeline.defers(),
      .shards_weights = arrangement.shard_weights,
      .on_gpu = hardware_.is_gpu,
      .fuses = fuses,
      .fuses_attention = fuses && config_.train.attention != AttentionBackend::reference,
      .isolates_documents = config_.data.isolate_documents.value_or(false)};
  const int64_t micro_batches = config_.train.global_batch / topology.replicas() / load.samples;
  return {arrangement, topology, pipeline, sharding, load, micro_batches, {hardware_, topology}};
}

const ModelShard& Pieces::shard(const Situation& situation) {
  const int tensor = situation.topology.tensor;
  const int expert = situation.topology.expert;
  return shards_.try_emplace({tensor, expert}, model_, tensor, expert).first->second;
}

const ModelCosts& Pieces::costs(const Situation& situation) {
  const dry::Workload& load = situation.load;
  const Topology& grid = situation.topology;
  return remembered(costs_,
                    {grid.tensor, grid.context, grid.expert, load.samples, load.recompute,
                     load.splits_stream, load.defers, load.casts() && load.shards_weights},
                    [&] {
                      Ledger ledger(hardware_, situation.network);
                      return shard(situation).dry_run(load, ledger);
                    });
}

Pieces::Cut Pieces::cut_of(const Situation& situation) {
  return {situation.pipeline.stages, situation.pipeline.chunks,
          situation.arrangement.parallel.partition};
}

const std::vector<int64_t>& Pieces::boundaries(const Situation& situation) {
  return remembered(boundaries_, cut_of(situation), [&] {
    return partition_layers(shard(situation).layers(), situation.pipeline,
                            situation.arrangement.parallel.partition);
  });
}

const std::vector<StageState>& Pieces::states(const Situation& situation) {
  const Pipeline& pipeline = situation.pipeline;
  const auto make = [&] {
    const std::vector<LayerSpec>& all = shard(situation).layers();
    const std::vector<int64_t>& bounds = boundaries(situation);
    std::vector<StageState> made;
    made.reserve(pipeline.stages);
    for (int stage = 0; stage < pipeline.stages; ++stage) {
      std::vector<const LayerSpec*> own;
      for (int part = stage; part < pipeline.parts(); part += pipeline.stages) {
        for (int64_t place = bounds[part]; place < bounds[part + 1]; ++place)
          own.push_back(&all[place]);
      }
      made.emplace_back(own, situation.network, situation.load, situation.sharding,
                        situation.arrangement.parallel.bucket_mib);
    }
    return made;
  };
  return remembered(states_,
                    {cut_of(situation), situation.topology.tensor, situation.topology.expert,
                     situation.load.splits_stream, situation.sharding},
                    make);
}

PipelinePlan Pieces::plan(const Situation& situation) {
  Ledger ledger(hardware_, situation.network);
  const Pipeline& pipeline = situation.pipeline;
  PipelinePlan plan{pipeline,         situation.load.overlap, Boundary::of(situation.load, ledger),
                    costs(situation), situation.network,      hardware_};
  const std::vector<int64_t>& bounds = boundaries(situation);
  for (const StageState& state : states(situation)) {
    StagePlan stage{
        .state = &state, .update = state.update(ledger), .finish = state.finish(ledger)};
    int layers = 0;
    for (size_t part = plan.stages.size(); part + 1 < bounds.size(); part += pipeline.stages) {
      const Interval places{bounds[part], bounds[part + 1]};
      stage.chunks.push_back({places, layers, plan.layers.joined(places)});
      layers += static_cast<int>(places.size());
    }
    plan.stages.push_back(std::move(stage));
  }
  return plan;
}

}  // namespace braid
