#pragma once

#include "parallel/data/distributed_data_parallel.h"

namespace braid {

// Finds where NaN or Inf first appears in a step. It synchronizes with the device at each layer, so
// use it only after a skipped step.
class NonFiniteSearch {
 public:
  struct Finding {
    int64_t step;
    std::string where;  // as in "the output of blocks.3"
    std::vector<int> ranks;
  };

  // Construct before the step.
  NonFiniteSearch(const ParameterSet& parameters, const DistributedDataParallel& model,
                  int64_t step);

  // Checks a layer's output, and hooks its gradient: this object must outlive backward.
  void check_output(int64_t place, const std::string& layer, const at::Tensor& output);

  // All ranks must call, after the step. Only rank 0 gets the result.
  std::optional<Finding> finish();

 private:
  enum class Phase : uint8_t { weights, forward, backward, gradients };

  void check(Phase phase, int64_t order, const std::string& where, const at::Tensor& tensor);
  at::Tensor held_part(const at::Tensor& flat, const Parameter& parameter) const;

  const ParameterSet& parameters_;
  const DistributedDataParallel& model_;
  int64_t step_;
  std::optional<std::tuple<Phase, int64_t, std::string>> first_;
};

}  // namespace braid
