#pragma once

#include <map>
#include <span>

#include "kernels/gemm/gemm_autotuner.h"
#include "optimizer/outer_optimizer.h"
#include "parallel/data/module_state.h"
#include "parallel/expert/load.h"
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
  bool draws_weights = true;  // if not, they are zero until they are loaded
  bool fp8 = false;
  IslandsConfig islands;  // the mesh has their count, and the caller says when they part and meet

  // If it is set, steps are recorded and replayed. No layer may then wait for the device, or do
  // anything on the host that matters to a later step. A model with experts does, as does a module
  // that draws random numbers, and neither is recorded.
  std::function<std::unique_ptr<GraphRecorder>()> recorder;

  LayerContext context(const Mesh& mesh, ParameterSet& parameters,
                       GlobalMemoryBuffer& scratch) const {
    return {mesh, parameters,        scratch,          kernels,  dtype,
            seed, parallel.sequence, parallel.overlap, recompute};
  }
};

// One rank's part of training any list of layers: its stage, its flat buffers and its optimizer.
// All ranks must construct it and call it together. Once the first few steps have
// chosen their algorithms and been recorded, no step waits for the device.
class Engine {
 public:
  Engine(const std::vector<LayerDefinition>& model, const Mesh& mesh, const EngineOptions& options);

  // Forward and backward over this data replica's micro-batches, and the gradients' reduction.
  // Returns this rank's share of the loss: summed over all ranks, it is the global batch's.
  at::Tensor compute_gradients(std::span<const Batch> batches);

  // The rest of the step, as DistributedOptimizer::step has it. If that is not applied, modules'
  // buffers go back to what they were before the step.
  StepOutcome update(double learning_rate, const at::Tensor& loss_share, double vote = 0);

  // This rank's share of the loss, with no dropout and no gradients.
  at::Tensor evaluate(std::span<const Batch> batches);

  // Of the last step, as ExpertLoad::summed_over has it. Undefined for a model without experts.
  at::Tensor expert_load() const;

  // Until this call, islands are data replicas. From then on each trains by itself, and a loss is
  // its own batch's. Start or load outer() before they meet.
  void start_local_steps();

  Stage& stage() { return stage_; }
  const ParameterSet& parameters() const { return parameters_; }
  DistributedOptimizer& optimizer() { return optimizer_; }
  const DistributedOptimizer& optimizer() const { return optimizer_; }
  OuterOptimizer* outer() { return outer_.get(); }     // null without islands
  const Fp8Scales* fp8() const { return fp8_.get(); }  // null without FP8
  const ModuleState& module_state() const { return module_state_; }
  const ModuleRng& module_rng() const { return module_rng_; }
  int64_t replayed_steps() const { return replay_.replays(); }

 private:
  LayerContext layer_context(const EngineOptions& options);
  bool may_replay(size_t micro_batches) const;
  at::Tensor run_passes(std::span<const Batch> batches);

  const Mesh& mesh_;
  std::unique_ptr<KernelVerifier> verifier_;  // these two are null on a CPU
  std::unique_ptr<GemmAutotuner> autotuner_;
  std::unique_ptr<Fp8Scales> fp8_;
  std::unique_ptr<ExpertLoad> expert_load_;
  GlobalMemoryBuffer scratch_;
  ParameterSet parameters_;
  ModuleState module_state_;
  ModuleRng module_rng_;
  Stage stage_;
  DistributedDataParallel ddp_;
  DistributedOptimizer optimizer_;
  std::unique_ptr<OuterOptimizer> outer_;
  StepReplay replay_;
  std::map<size_t, Schedule> schedules_;  // by the number of micro-batches
};

}  // namespace braid
