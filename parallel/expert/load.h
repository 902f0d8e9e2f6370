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

 private:
  std::map<std::string, int64_t> indices_;
  at::Tensor rows_;
};

}  // namespace braid
