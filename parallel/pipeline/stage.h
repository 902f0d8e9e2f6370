#pragma once

#include "parallel/config.h"
#include "parallel/pipeline/layer.h"

namespace braid {

// This rank's run of the model's layers.
class Stage {
 public:
  Stage(const std::vector<LayerDefinition>& model, StagePartition partition,
        const LayerContext& context);

  at::Tensor forward(const at::Tensor& input, const Batch& batch) const;

  const LayerContext& context() const { return context_; }

  // Of what crosses this stage's two boundaries.
  std::vector<int64_t> input_shape(const Batch& batch) const;
  std::vector<int64_t> output_shape(const Batch& batch) const;

 private:
  LayerContext context_;
  std::vector<std::unique_ptr<Layer>> layers_;
  LayerSpec layer_before_;
  LayerSpec last_layer_;
};

}  // namespace braid
