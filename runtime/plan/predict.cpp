#include "runtime/plan/predict.h"

#include <set>

#include "runtime/config/layout.h"
#include "runtime/plan/sharded_replay.h"
#include "runtime/plan/time_replay.h"

namespace braid {
namespace {

using dry::kFloatBytes;
using dry::kIndexBytes;

constexpr int64_t kGemmWorkspace = 32 << 20;

struct Passes {
  Timeline timeline;
  std::vector<Fullest> fullest;  // by stage
};

Passes replay(const PipelinePlan& plan, ScheduleShelf& shelf, int64_t micro_batches) {
  const std::vector<Schedule>& schedules = shelf.schedules(plan.pipeline, micro_batches);
  Passes passes{replay_time(plan, schedules, micro_batches)};
  passes.fullest.reserve(schedules.size());
  for (int stage = 0; stage < plan.pipeline.stages; ++stage)
    passes.fullest.push_back(replay_memory(plan, stage, schedules[stage]));
  return passes;
}

// Once a pipeline is full, each further round of micro-batches adds the same. So a long step is
// drawn out from two short ones.
Passes replay_or_extend(const PipelinePlan& plan, ScheduleShelf& shelf, int64_t micro_batches) {
  const int64_t round = plan.pipeline.stages;
  const int64_t fewest = like_but_fewer(plan.pipeline, micro_batches);
  if (micro_batches <= 2 * fewest + round) return replay(plan, shelf, micro_batches);
  const Passes shorter = replay(plan, shelf, fewest);
  Passes passes = replay(plan, shelf, fewest + round);
  const int64_t more = (micro_batches - fewest) / round - 1;
  passes.timeline.seconds +=
      static_cast<double>(more) * (passes.timeline.seconds - shorter.timeline.seconds);
  for (size_t stage = 0; stage < passes.fullest.size(); ++stage) {
    Fullest& fullest = passes.fullest[stage];
    fullest.activations += more * (fullest.total() - shorter.fullest[stage].total());
  }
  return passes;
}

// A stage's passes, with their traffic, as if it never waited for another.
Cost work_of(const PipelinePlan& plan, int stage, int64_t micro_batches) {
  Cost one;
  for (int chunk = 0; chunk < plan.pipeline.chunks; ++chunk) {
    const dry::LayerCosts& costs = plan.stages[stage].chunks[chunk].costs;
    const int part = plan.pipeline.part(stage, chunk);
    const int64_t neighbours = (part > 0 ? 1 : 0) + (part + 1 < plan.pipeline.parts() ? 1 : 0);
    one.then(costs.forward).then(costs.backward).then(costs.deferred);
    one.then(plan.boundary.gather, neighbours);
    one.sent[Axis::pipeline] += neighbours * plan.boundary.slice;
  }
  Cost all = Cost().then(one, micro_batches);
  const StageState& state = *plan.stages[stage].state;
  for (size_t bucket = 0; bucket < state.buckets().size(); ++bucket) {
    for (const auto& traffic : {std::optional(state.reduction(bucket)), state.gathering(bucket)}) {
      if (traffic) all.sent[traffic->axis] += plan.network.bytes_sent(*traffic);
    }
  }
  return all;
}

int64_t count_matrices(const std::vector<LayerSpec>& layers) {
  std::set<std::string_view> names;
  for (const LayerSpec& layer : layers) {
    for (const Placement& parameter : layer.parameters) {
      if (parameter.shape.size() == 2) names.insert(parameter.name);
    }
  }
  return std::ssize(names);
}

// The sum of the loss, the norm and the votes; and the largest of FP8's three peaks for each
// matrix.
Cost agreement(Pieces& pieces, const Situation& situation) {
  Ledger ledger(pieces.hardware(), situation.network);
  const Axis lockstep = situation.topology.islands > 1 ? Axis::island : Axis::world;
  ledger.send({lockstep, Traffic::Kind::all_reduce, 3 * sizeof(double)});
  if (situation.load.casts()) {
    ledger.send({lockstep, Traffic::Kind::all_reduce,
                 3 * kFloatBytes * count_matrices(pieces.shard(situation).layers())});
  }
  return ledger.close();
}

// The replica's tokens and labels, and the four fields that a context rank cuts from the batch.
int64_t batch_bytes(const Config& config, const Situation& situation) {
  const int64_t whole = situation.load.samples * config.data.sequence_length;
  const int64_t planes = situation.load.isolates_documents ? 3 : 2;
  const int64_t cut = situation.topology.context > 1 ? 4 * situation.load.tokens() : 0;
  return (situation.micro_batches * (planes * whole + cut) + whole) * kIndexBytes;
}

int64_t resting_buffers(const Pieces& pieces, const Situation& situation, const PipelinePlan& plan,
                        const StagePlan& stage) {
  const Architecture& model = pieces.model();
  int64_t bytes = batch_bytes(pieces.config(), situation) + stage.state->index_bytes();
  if (model.rope) bytes += model.sequence_length * model.head_dim * kFloatBytes;
  if (plan.pipeline.stages > 1) bytes += plan.boundary.scratch;
  dry::BytesByName scratch;
  for (const StagePlan::Chunk& chunk : stage.chunks) {
    bytes += chunk.costs.cast_weights;
    for (const auto& [name, size] : chunk.costs.scratch)
      scratch[name] = std::max(scratch[name], size);
  }
  for (const auto& [name, size] : scratch) bytes += size;
  return bytes;
}

// The shared weights and their momenta, and what compression has dropped.
int64_t outer_state_bytes(const IslandsConfig& islands, const StageState& state) {
  if (islands.count == 1) return 0;
  return (islands.compression == Compression::none ? 2 : 3) * state.shard_elements() * kFloatBytes;
}

// That which the tuned GEMMs share, and LibTorch's own for cuBLAS on each stream that it uses.
int64_t library_workspaces(const Config& config, const dry::Workload& load) {
  if (!load.on_gpu) return 0;
  const bool captures = load.fuses && config.train.cuda_graphs && config.model.experts == 0 &&
                        !load.isolates_documents;
  return (1 + (load.fuses ? 1 : 0) + (captures ? 1 : 0)) * kGemmWorkspace;
}

RankMemory memory_of(const Pieces& pieces, const Situation& situation, const PipelinePlan& plan,
                     const StagePlan& stage, const Fullest& fullest) {
  const StageState& state = *stage.state;
  return {.weights = state.weight_bytes(),
          .gradients = state.gradient_bytes(),
          .optimizer = state.optimizer_bytes() + outer_state_bytes(pieces.config().islands, state),
          .activations = fullest.activations,
          .buffers = fullest.buffers + resting_buffers(pieces, situation, plan, stage),
          .workspace = fullest.workspace + library_workspaces(pieces.config(), situation.load)};
}

}  // namespace

Prediction predict(Pieces& pieces, const Arrangement& arrangement) {
  const Situation situation = pieces.situation(arrangement);
  const PipelinePlan plan = pieces.plan(situation);
  const Cost agreeing = agreement(pieces, situation);
  std::optional<ShardedStep> sharded;
  Passes passes;
  if (situation.sharding == Sharding::weights) {
    sharded = replay_sharded(plan, situation.micro_batches);
    const StagePlan& only = plan.stages.front();
    passes = {{only.update.seconds + sharded->passes.seconds + only.finish.seconds},
              {sharded->fullest}};
  } else {
    passes = replay_or_extend(plan, pieces.shelf(), situation.micro_batches);
  }

  Prediction prediction{situation.topology, {}, passes.timeline.seconds + agreeing.seconds};
  double accounted = 0;
  for (int index = 0; index < plan.pipeline.stages; ++index) {
    const StagePlan& stage = plan.stages[index];
    Cost all = sharded ? sharded->passes : work_of(plan, index, situation.micro_batches);
    all.then(stage.update).then(agreeing);
    if (sharded) all.then(stage.finish);  // or else it is among the waiting for data
    prediction.spent.add(all.spent, 1.0 / plan.pipeline.stages);
    accounted += all.seconds / plan.pipeline.stages;
    if (!sharded) all.then(stage.finish);
    prediction.stages.push_back(
        {memory_of(pieces, situation, plan, stage, passes.fullest[index]), all.sent});
  }
  const double idle = std::max(prediction.step_seconds - accounted, 0.0);
  const double for_data =
      plan.pipeline.stages > 1 ? std::min(passes.timeline.waiting_for_data, idle) : idle;
  prediction.spent[Expense::data] += for_data;
  prediction.spent[Expense::pipeline] += idle - for_data;
  return prediction;
}

Prediction predict(const Config& config, const Hardware& hardware, int world) {
  choose_topology(config, world);
  Pieces pieces(config, hardware, world);
  return predict(pieces, Arrangement::of(config));
}

bool fits(const Prediction& prediction, const Hardware& hardware) {
  return in_gib(prediction.fullest().total()) <= hardware.usable_gib();
}

}  // namespace braid
