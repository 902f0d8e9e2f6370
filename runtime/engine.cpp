#include "runtime/engine.h"

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "kernels/gemm/gemm_autotuner.h"
#include "kernels/profiler.h"
#include "parallel/expert/load.h"
#include "parallel/fp8_scales.h"
#include "parallel/pipeline/executor.h"
#include "parallel/tensor/tensor_overlap.h"

namespace braid {
namespace {

// A longer step's CUDA graphs would take hundreds of megabytes, and save almost no time.
constexpr int64_t kMaxRecordedLayerPasses = 2048;

// Each of a layer's tensor collectives cuts its graph, at the start and at the wait.
constexpr int64_t kGraphsOfATensorPass = 12;

std::unique_ptr<Fp8Scales> fp8_scales_for(const std::vector<LayerDefinition>& model,
                                          const Mesh& mesh, const EngineOptions& options) {
  if (!options.fp8) return nullptr;
  std::vector<Placement> all;
  std::optional<std::string> expert_weight;
  for (const LayerDefinition& layer : model) {
    std::ranges::remove_copy_if(layer.spec.parameters, std::back_inserter(all),
                                &Placement::is_adapter);
    if (options.fp8_experts && layer.spec.experts > 0)
      expert_weight = std::ranges::find(all, true, &Placement::is_transposed)->name;
  }
  const bool caches_weights = !options.optimizer.shard_weights;
  return std::make_unique<Fp8Scales>(all, mesh, caches_weights, expert_weight);
}

std::set<std::string> hidden_matrices_of(const std::vector<LayerDefinition>& model) {
  std::set<std::string> names;
  for (size_t i = 1; i + 1 < model.size(); ++i) {
    for (const Placement& parameter : model[i].spec.parameters) {
      if (parameter.shape.size() == 2) names.insert(parameter.name);
    }
  }
  return names;
}

void check_shard_group(std::optional<int64_t> asked, Topology topology) {
  if (!asked || std::min<int64_t>(*asked, topology.data_group_size()) == topology.shard_ranks())
    return;
  throw InputError("optimizer.shard_group is ", *asked, ", but the mesh has shard groups of ",
                   counted(topology.shard_ranks(), "rank"),
                   "; set it before the ranks connect, in JobOptions or the Topology");
}

DataParallelOptions data_parallel_options(const EngineOptions& options, Topology topology) {
  check_shard_group(options.optimizer.shard_group, topology);
  const ParallelConfig& parallel = options.parallel;
  return {.dtype = options.dtype,
          .seed = options.draws_weights ? std::optional(options.seed) : std::nullopt,
          .sharding = sharding_of(options.optimizer.distributed, options.optimizer.shard_weights),
          .overlap = parallel.overlap,
          .bucket_mib = parallel.bucket_mib,
          .reduce_dtype = parallel.reduce_dtype == ReduceDtype::bf16 ? at::kBFloat16 : at::kFloat,
          .staggers_gathers = options.staggers_gathers,
          .defers_wgrad = Pipeline::of(parallel, topology.pipeline).defers_wgrad(),
          .kernels = options.kernels};
}

}  // namespace

Engine::Engine(const std::vector<LayerDefinition>& model, const Mesh& mesh,
               const EngineOptions& options)
    : mesh_(mesh),
      verifier_(make_kernel_verifier(options.kernels, mesh.device(), mesh.notifier())),
      autotuner_(make_gemm_autotuner(options.kernels.with(verifier_.get()), mesh.device(),
                                     at::globalContext().deterministicAlgorithms())),
      fp8_(fp8_scales_for(model, mesh, options)),
      expert_load_(ExpertLoad::of(model, mesh.device())),
      tensor_overlap_(TensorOverlap::of(
          mesh, options.parallel.overlap ? options.parallel.tensor_overlap : false,
          options.parallel.sequence)),
      z_loss_sum_(options.z_loss > 0 ? at::zeros({}, mesh.device()) : at::Tensor()),
      scratch_(mesh.device()),
      module_state_(mesh),
      module_rng_(mesh, options.seed),
      stage_(model, options.parallel, layer_context(options)),
      ddp_(parameters_, mesh, data_parallel_options(options, mesh.topology())),
      optimizer_(ddp_, options.optimizer, options.kernels, hidden_matrices_of(model), options.seed),
      replay_(mesh.graph_segmenter(),
              options.recorder && !expert_load_ ? options.recorder() : nullptr, mesh.notifier()) {
  module_state_.broadcast_all();
}

Engine::~Engine() = default;

LayerContext Engine::layer_context(const EngineOptions& options) {
  LayerContext context = options.context(mesh_, parameters_, scratch_);
  context.kernels = options.kernels.with(verifier_.get()).with(autotuner_.get());
  context.fp8 = fp8_.get();
  context.expert_load = expert_load_.get();
  context.tensor_overlap = tensor_overlap_.get();
  context.module_state = &module_state_;
  context.module_rng = &module_rng_;
  context.z_loss = options.z_loss;
  context.z_loss_sum = z_loss_sum_;
  return context;
}

at::Tensor Engine::compute_gradients(std::span<const Batch> batches) {
  const bool casts = fp8_ && fp8_->prepare();
  if (!may_replay(batches)) replay_.forget();
  module_rng_.begin_step();
  module_state_.begin_step();
  at::Tensor loss = replay_.run(batches, casts ? 1 : 0,
                                [&](std::span<const Batch> same) { return run_passes(same); });
  module_state_.broadcast_buffers(ddp_.lockstep_bridge());
  return loss;
}

// Output hooks, the profiler, a module's RNG seeding and the ring's cutting of documents run on the
// host, which a replay would skip.
bool Engine::may_replay(std::span<const Batch> batches) const {
  const KernelProfiler* const profiler = stage_.context().kernels.profiler();
  const bool cuts_documents = mesh_.context().size() > 1 && batches.front().cu_seqlens.defined();
  const int64_t graphs_of_a_pass = mesh_.tensor().size() > 1 ? kGraphsOfATensorPass : 1;
  return !stage_.has_output_hook() && !module_rng_.has_drawn() && !cuts_documents &&
         (profiler == nullptr || !profiler->is_on()) &&
         parameters_.layers() * std::ssize(batches) * graphs_of_a_pass <= kMaxRecordedLayerPasses;
}

at::Tensor Engine::run_passes(std::span<const Batch> batches) {
  const c10::AutoGradMode training(true);
  Schedule& schedule = schedules_[batches.size()];
  if (schedule.empty()) {
    schedule = training_schedules(stage_.pipeline(), std::ssize(batches),
                                  stage_.forward_only_stages())[mesh_.pipeline().rank()];
  }
  auto clean_up_failure = c10::make_scope_exit([&] {
    if (fp8_) fp8_->end_passes();
    if (mesh_.graph_segmenter().is_recording()) ddp_.abandon_recording();
  });
  ddp_.begin_step(std::ssize(batches));
  if (expert_load_) expert_load_->begin_step();
  if (z_loss_sum_.defined()) z_loss_sum_.zero_();
  if (fp8_) fp8_->begin_passes();
  at::Tensor loss = run_schedule(schedule, stage_, batches);
  if (fp8_) fp8_->end_passes();
  ddp_.finish_gradients();
  clean_up_failure.release();
  return loss;
}

StepOutcome Engine::update(double learning_rate, const at::Tensor& loss_share, double vote) {
  StepOutcome outcome = optimizer_.step(learning_rate, loss_share, vote);
  if (fp8_) fp8_->update_history(outcome.applied, ddp_.lockstep());
  if (expert_load_) expert_load_->move_biases(parameters_, outcome.applied, ddp_.lockstep());
  module_state_.undo_step_unless(outcome.applied);
  return outcome;
}

at::Tensor Engine::expert_load() const {
  return expert_load_ ? expert_load_->summed_over(ddp_.lockstep()) : at::Tensor();
}

at::Tensor Engine::z_loss() const {
  if (!z_loss_sum_.defined()) return {};
  at::Tensor sum = z_loss_sum_.to(at::kDouble);
  if (mesh_.tensor().rank() > 0) sum.zero_();  // they all have the same
  ddp_.lockstep().all_reduce(sum).wait();
  return sum;
}

void Engine::start_local_steps() {
  replay_.forget();
  ddp_.start_local_steps();
}

at::Tensor Engine::evaluate(std::span<const Batch> batches) {
  replay_.forget();
  module_rng_.begin_evaluation();
  return run_evaluation(stage_, batches);
}

}  // namespace braid
