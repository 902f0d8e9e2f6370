#pragma once

#include <map>
#include <span>

#include "optimizer/distributed_optimizer.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/pipeline/stage.h"

namespace braid {

struct EngineOptions {
  ParallelConfig parallel;  // its sizes are not read: the mesh has them
  OptimizerConfig optimizer;
  at::ScalarType dtype = at::kFloat;
  Kernels kernels = Kernels::reference();
  uint64_t seed = 0;
  Recompute recompute = Recompute::none;
  bool draws_weights = true;  // if not, they are zero until they are loaded

  LayerContext context(const Mesh& mesh, ParameterSet& parameters,
                       GlobalMemoryBuffer& scratch) const {
    return {mesh, parameters,        scratch,          kernels,  dtype,
            seed, parallel.sequence, parallel.overlap, recompute};
  }
};

// One rank's part of training any list of layers: its stage, its flat buffers and its optimizer.
// All ranks must construct it and call it together. No call waits for the device.
class Engine {
 public:
  Engine(const std::vector<LayerDefinition>& model, const Mesh& mesh, const EngineOptions& options);

  // Forward and backward over this data replica's micro-batches, and the gradients' reduction.
  // Returns this rank's share of the loss: summed over all ranks, it is the global batch's.
  at::Tensor compute_gradients(std::span<const Batch> batches);

  // This rank's share of the loss, with no dropout and no gradients.
  at::Tensor evaluate(std::span<const Batch> batches);

  Stage& stage() { return stage_; }
  const ParameterSet& parameters() const { return parameters_; }
  DistributedOptimizer& optimizer() { return optimizer_; }

 private:
  const Mesh& mesh_;
  GlobalMemoryBuffer scratch_;
  ParameterSet parameters_;
  Stage stage_;
  DistributedDataParallel buffers_;
  DistributedOptimizer optimizer_;
  std::map<size_t, Schedule> schedules_;  // by the number of micro-batches
};

}  // namespace braid
