#include "runtime/plan/predict.h"

#include <set>

#include "runtime/config/layout.h"
#include "runtime/model/rotary_tables.h"
#include "runtime/plan/memory_simulation.h"
#include "runtime/plan/time_simulation.h"

namespace braid {
namespace {

using cost::kFloatBytes;
using cost::kIndexBytes;

constexpr int64_t kGemmWorkspace = 32 << 20;

// FSDP is simulated layer by layer, and each takes about as long as this many passes of a chunk.
constexpr int64_t kEffortOfFsdpLayer = 8;

// Of a step's passes, with their communication.
struct Passes {
  Timeline timeline;
  std::vector<TransientMemory> transient;  // these two are by stage
  std::vector<Cost> work;                  // without the pipeline bubble
};

// Of one micro-batch: the messages to and from the other stages.
Cost transfers_of(const PipelinePlan& plan, int stage) {
  Cost cost;
  for (int chunk = 0; chunk < plan.pipeline.chunks; ++chunk) {
    const int vstage = plan.pipeline.virtual_stage(stage, chunk);
    const bool has_next = vstage + 1 < plan.pipeline.virtual_stages();
    const int64_t received =
        (vstage > 0 ? 1 : 0) + (has_next && vstage >= plan.forward_only_stages ? 1 : 0);
    const int64_t sent = (has_next ? 1 : 0) + (vstage > plan.forward_only_stages ? 1 : 0);
    cost.then(plan.boundary.gather, received);
    cost.sent[Axis::pipeline] += sent * plan.boundary.slice;
  }
  return cost;
}

// Under DDP and ZeRO-1. The data-parallel collectives add only their bytes.
Cost unsharded_work(const PipelinePlan& plan, const StagePlan& stage, int64_t micro_batches) {
  Cost one;
  for (const StagePlan::Chunk& chunk : stage.chunks)
    one.then(chunk.costs.forward).then(chunk.costs.backward).then(chunk.costs.wgrad);
  Cost all = Cost().then(one, micro_batches);
  for (size_t bucket = 0; bucket < stage.state->buckets().size(); ++bucket) {
    const BucketComms& comms = stage.state->comms(bucket);
    for (const CommOp& comm : {comms.gather, comms.scatter, comms.sum[0], comms.sum[1]})
      all.sent[plan.network.communicator_of(comm.axis)] += plan.network.bytes_sent(comm);
  }
  return all;
}

Passes simulate(const PipelinePlan& plan, ScheduleCache& cache, int64_t micro_batches) {
  const std::vector<Schedule>& schedules =
      cache.schedules(plan.pipeline, micro_batches, plan.forward_only_stages);
  Passes passes;
  std::vector<FsdpStep> fsdp;
  for (int stage = 0; stage < plan.pipeline.stages; ++stage) {
    const FsdpStep* const sharded =
        plan.shards_weights ? &fsdp.emplace_back(simulate_fsdp(plan, stage, schedules[stage]))
                            : nullptr;
    passes.transient.push_back(simulate_memory(plan, stage, schedules[stage], sharded));
    passes.work.push_back(sharded != nullptr
                              ? sharded->total
                              : unsharded_work(plan, plan.stages[stage], micro_batches));
    passes.work.back().then(transfers_of(plan, stage), micro_batches);
  }
  if (plan.shards_weights)
    cache.add_effort(kEffortOfFsdpLayer * micro_batches * plan.layers.layers());
  passes.timeline = simulate_time(plan, schedules, micro_batches, fsdp);
  return passes;
}

// In the steady state each round of micro-batches adds the same, so two short steps give a long
// one.
Passes simulate_or_extrapolate(const PipelinePlan& plan, ScheduleCache& cache,
                               int64_t micro_batches) {
  const int64_t round = plan.pipeline.stages;
  const int64_t fewest = fewest_equivalent_micro_batches(plan.pipeline, micro_batches);
  if (micro_batches <= 2 * fewest + round) return simulate(plan, cache, micro_batches);
  const Passes shorter = simulate(plan, cache, fewest);
  Passes passes = simulate(plan, cache, fewest + round);
  const int64_t more = (micro_batches - fewest) / round - 1;
  passes.timeline.seconds +=
      static_cast<double>(more) * (passes.timeline.seconds - shorter.timeline.seconds);
  for (size_t stage = 0; stage < passes.transient.size(); ++stage) {
    TransientMemory& transient = passes.transient[stage];
    transient.activations += more * (transient.total() - shorter.transient[stage].total());
    passes.work[stage].then(Cost(passes.work[stage]).then(shorter.work[stage], -1), more);
  }
  return passes;
}

int64_t count_matrices(const std::vector<LayerSpec>& layers) {
  std::set<std::string_view> names;
  for (const LayerSpec& layer : layers) {
    for (const Placement& parameter : layer.parameters) {
      if (parameter.shape.size() == 2 && !parameter.is_adapter) names.insert(parameter.name);
    }
  }
  return std::ssize(names);
}

// Of the loss, the gradient norm and the control votes; of FP8's three amaxes per matrix; and of
// the experts' load, if that moves their biases.
Cost step_all_reduces(CostModel& cost_model, const ResolvedLayout& resolved) {
  CostSimulator sim(cost_model.hardware(), resolved.network);
  const Axis lockstep = resolved.topology.islands > 1 ? Axis::island : Axis::world;
  sim.communicate({lockstep, CommOp::Kind::all_reduce, 3 * sizeof(double)});
  if (resolved.load.is_fp8()) {
    sim.communicate({lockstep, CommOp::Kind::all_reduce,
                     3 * kFloatBytes * count_matrices(cost_model.shard(resolved).layers())});
  }
  if (const Architecture& model = cost_model.model(); model.routing.bias_rate > 0) {
    const int64_t counts =
        (model.layers - std::ssize(model.dense_layers)) * (model.routing.experts + 1);
    sim.communicate({lockstep, CommOp::Kind::all_reduce, counts * int64_t{sizeof(double)}});
  }
  return sim.take_cost();
}

// The replica's tokens and labels, and the four fields that a context rank cuts from the batch.
int64_t batch_bytes(const Config& config, const ResolvedLayout& resolved) {
  const int64_t whole = resolved.load.samples * config.data.sequence_length;
  const int64_t planes = resolved.load.has_pairs ? 5 : resolved.load.isolates_documents ? 3 : 2;
  const int64_t cut = resolved.topology.context > 1 ? 4 * resolved.load.tokens() : 0;
  return (resolved.micro_batches * (planes * whole + cut) + whole) * kIndexBytes;
}

int64_t persistent_buffers(const CostModel& cost_model, const ResolvedLayout& resolved,
                           const PipelinePlan& plan, const StagePlan& stage) {
  const Architecture& model = cost_model.model();
  int64_t bytes = batch_bytes(cost_model.config(), resolved) + stage.state->index_bytes() +
                  stage.state->reduction_bytes();
  for (const Rope& rope : distinct_ropes(model))
    bytes += model.sequence_length * rope.rotated(model.rotary_size()) * kFloatBytes;
  if (plan.pipeline.stages > 1) bytes += plan.boundary.scratch;
  cost::BytesByName scratch;
  for (const StagePlan::Chunk& chunk : stage.chunks) {
    bytes += chunk.costs.fp8_weights;
    for (const auto& [name, size] : chunk.costs.scratch)
      scratch[name] = std::max(scratch[name], size);
  }
  for (const auto& [name, size] : scratch) bytes += size;
  return bytes;
}

// DiLoCo's shared weights and outer momentum, and compression's error feedback.
int64_t outer_state_bytes(const IslandsConfig& islands, const StageState& state) {
  if (islands.count == 1) return 0;
  return (islands.compression == Compression::none ? 2 : 3) * state.shard_elements() * kFloatBytes;
}

// The autotuned GEMMs' workspace, and LibTorch's cuBLAS workspace for each stream in use.
int64_t library_workspaces(const Config& config, const cost::Workload& load) {
  if (!load.on_gpu) return 0;
  const bool captures = load.fuses && config.train.cuda_graphs && config.model.experts == 0 &&
                        !load.isolates_documents;
  return (1 + (load.fuses ? 1 : 0) + (captures ? 1 : 0)) * kGemmWorkspace;
}

RankMemory memory_of(const CostModel& cost_model, const ResolvedLayout& resolved,
                     const PipelinePlan& plan, const StagePlan& stage,
                     const TransientMemory& transient) {
  const StageState& state = *stage.state;
  const int64_t workspace =
      std::max(transient.workspace, state.update_bytes() - transient.activations);
  return {
      .weights = state.weight_bytes(),
      .gradients = state.gradient_bytes(),
      .optimizer = state.optimizer_bytes() + outer_state_bytes(cost_model.config().islands, state),
      .activations = transient.activations,
      .buffers = transient.buffers + persistent_buffers(cost_model, resolved, plan, stage),
      .workspace = workspace + library_workspaces(cost_model.config(), resolved.load),
      .offloaded = state.offloaded_bytes()};
}

}  // namespace

Prediction predict(CostModel& cost_model, const ParallelLayout& layout) {
  const ResolvedLayout resolved = cost_model.resolve(layout);
  const PipelinePlan plan = cost_model.plan(resolved);
  const Cost all_reduces = step_all_reduces(cost_model, resolved);
  const Passes passes =
      simulate_or_extrapolate(plan, cost_model.schedule_cache(), resolved.micro_batches);
  Prediction prediction{resolved.topology, {}, passes.timeline.seconds + all_reduces.seconds};
  double accounted = 0;
  for (int index = 0; index < plan.pipeline.stages; ++index) {
    const StagePlan& stage = plan.stages[index];
    Cost all = passes.work[index];
    all.then(stage.update).then(all_reduces);
    if (plan.shards_weights) all.then(stage.finish);  // otherwise it is in waiting_for_data
    prediction.spent.add(all.spent, 1.0 / plan.pipeline.stages);
    accounted += all.seconds / plan.pipeline.stages;
    if (!plan.shards_weights) all.then(stage.finish);
    prediction.stages.push_back(
        {memory_of(cost_model, resolved, plan, stage, passes.transient[index]), all.sent});
  }
  const double idle = std::max(prediction.step_seconds - accounted, 0.0);
  const double waiting = plan.shards_weights ? 0 : passes.timeline.waiting_for_data;
  const double for_data = plan.pipeline.stages > 1 ? std::min(waiting, idle) : idle;
  prediction.spent[TimeCategory::data] += for_data;
  prediction.spent[TimeCategory::pipeline] += idle - for_data;
  return prediction;
}

Prediction predict(const Config& config, const Hardware& hardware, int world) {
  choose_topology(config, world);
  CostModel cost_model(config, hardware, world);
  return predict(cost_model, ParallelLayout::of(config));
}

bool fits(const Prediction& prediction, const Hardware& hardware) {
  return in_gib(prediction.peak_memory().total()) <= hardware.usable_gib();
}

bool has_headroom(const Prediction& prediction, const Hardware& hardware) {
  return in_gib(prediction.peak_memory().total()) <= hardware.budget_gib();
}

double spare_share(const Prediction& prediction, const Hardware& hardware) {
  return 1 - in_gib(prediction.peak_memory().total()) / hardware.usable_gib();
}

}  // namespace braid
