#pragma once

#include <map>
#include <span>

#include "optimizer/distributed_optimizer.h"
#include "parallel/data/module_state.h"
#include "parallel/pipeline/module_rng.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/pipeline/stage.h"
#include "runtime/step_replay.h"

namespace braid {

struct EngineOptions {
  ParallelConfig parallel;  // its sizes are not read: the mesh has them
  OptimizerConfig optimizer;
  at::ScalarType dtype = at::kFloat;
  Kernels kernels = Kernels::reference();
  uint64_t seed = 0;
  Recompute recompute = Recompute::none;
  bool draws_weights = true;  // false: they stay zero, to be loaded
  bool fp8 = false;

  // If set, steps are captured as CUDA graphs and replayed, so no layer may wait for the device or
  // keep state on the host. MoE models and modules that draw random numbers are never captured.
  std::function<std::unique_ptr<GraphRecorder>()> recorder;

  bool fp8_experts = false;       // with `fp8`: MoE's forward and dgrad too
  bool staggers_gathers = false;  // see DataParallelOptions
  double z_loss = 0;              // its coefficient

  LayerContext context(const Mesh& mesh, ParameterSet& parameters,
                       GlobalMemoryBuffer& scratch) const {
    return {mesh, parameters,        scratch,          kernels,  dtype,
            seed, parallel.sequence, parallel.overlap, recompute};
  }
};

// One rank's training step for any list of layers, like DeepSpeed's engine: it owns the pipeline
// stage, the DistributedDataParallel and the optimizer. All ranks must construct and call it
// together. After autotuning and capture in the first steps, only MoE waits for the device.
class Engine {
 public:
  Engine(const std::vector<LayerDefinition>& model, const Mesh& mesh, const EngineOptions& options);
  ~Engine();

  // Megatron's forward_backward_func over this replica's micro-batches, and the gradient reduction.
  // Returns this rank's share of the loss: summed over all ranks, it is the global batch's.
  at::Tensor compute_gradients(std::span<const Batch> batches);

  // DistributedOptimizer::step, and the routing biases' move. If the step is skipped, those stay,
  // and modules' buffers are rolled back.
  StepOutcome update(double learning_rate, const at::Tensor& loss_share, double vote = 0);

  // This rank's share of the loss, with no dropout and no gradients.
  at::Tensor evaluate(std::span<const Batch> batches);

  // The last step's ExpertLoad::summed_over the ranks. Undefined for a dense model.
  at::Tensor expert_load() const;

  // The last step's mean squared log-sum-exp, as a double scalar. Undefined without a z-loss.
  at::Tensor z_loss() const;

  // See DistributedDataParallel::start_local_steps.
  void start_local_steps();

  Stage& stage() { return stage_; }
  const ParameterSet& parameters() const { return parameters_; }
  DistributedOptimizer& optimizer() { return optimizer_; }
  const DistributedOptimizer& optimizer() const { return optimizer_; }
  const Fp8Scales* fp8() const { return fp8_.get(); }  // null without FP8
  const ModuleState& module_state() const { return module_state_; }
  const ModuleRng& module_rng() const { return module_rng_; }
  int64_t replayed_steps() const { return replay_.replays(); }

 private:
  LayerContext layer_context(const EngineOptions& options);
  bool may_replay(std::span<const Batch> batches) const;
  at::Tensor run_passes(std::span<const Batch> batches);

  const Mesh& mesh_;
  std::unique_ptr<KernelVerifier> verifier_;  // these two are null on a CPU
  std::unique_ptr<GemmAutotuner> autotuner_;
  std::unique_ptr<Fp8Scales> fp8_;
  std::unique_ptr<ExpertLoad> expert_load_;
  std::unique_ptr<TensorOverlap> tensor_overlap_;
  at::Tensor z_loss_sum_;
  GlobalMemoryBuffer scratch_;
  ParameterSet parameters_;
  ModuleState module_state_;
  ModuleRng module_rng_;
  Stage stage_;
  DistributedDataParallel ddp_;
  DistributedOptimizer optimizer_;
  StepReplay replay_;
  std::map<size_t, Schedule> schedules_;  // by the number of micro-batches
};

}  // namespace braid
