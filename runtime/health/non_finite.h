#pragma once

#include "parallel/data/distributed_data_parallel.h"

namespace braid {

// Finds where the values of a step first stop being finite. It waits for the device at each layer,
// so it is for the steps that follow a skipped one.
class NonFiniteSearch {
 public:
  struct Finding {
    int64_t step;
    std::string where;  // as in "the output of blocks.3"
    std::vector<int> ranks;
  };

  // Make it before the step.
  NonFiniteSearch(const ParameterSet& parameters, const DistributedDataParallel& model,
                  int64_t step);

  // For each layer's output. It must outlive the backward pass, whose gradient it also looks at.
  void check_output(int64_t place, const std::string& layer, const at::Tensor& output);

  // All ranks call after the step, and rank 0 gets the answer.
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
