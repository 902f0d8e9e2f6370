#pragma once

#include <map>

#include "parallel/comm/communicator.h"
#include "parallel/pipeline/layer.h"

namespace braid {

// A step's MoE statistics, on the device: tokens per expert, and the auxiliary loss. Routers add to
// it in backward, so recomputation and evaluation do not count.
class ExpertLoad {
 public:
  // Null for a model without experts.
  static std::unique_ptr<ExpertLoad> of(const std::vector<LayerDefinition>& model,
                                        at::Device device);

  void begin_step() const { rows_.zero_(); }

  // `tokens` is by expert, and `balance_loss` a scalar.
  void add(const std::string& layer, const at::Tensor& tokens,
           const at::Tensor& balance_loss) const;

  // Double [layers with experts, experts + 1]: each expert's tokens, and then the layer's balance
  // loss. All `ranks` that train one model must call.
  at::Tensor summed_over(const Communicator& ranks) const;

  // Moves this rank's routing biases against that sum, unless the step was not `applied`. The
  // counts are exact, so every layout moves them alike. The same ranks must call.
  void move_biases(const ParameterSet& parameters, const at::Tensor& applied,
                   const Communicator& ranks) const;

 private:
  std::map<std::string, int64_t> indices_;  // these two are by name
  std::map<std::string, int64_t> indices_of_biases_;
  double bias_rate_ = 0;
  at::Tensor rows_;
};

}  // namespace braid
