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

  // Is shown each layer's output, with the layer's place in the model, and returns what is to be
  // used instead. An empty one removes it.
  using Tap = std::function<at::Tensor(int64_t place, const std::string& name, const at::Tensor&)>;
  void set_tap(Tap tap) { tap_ = std::move(tap); }

  const LayerContext& context() const { return context_; }

  // Of what crosses this stage's two boundaries.
  std::vector<int64_t> input_shape(const Batch& batch) const;
  std::vector<int64_t> output_shape(const Batch& batch) const;

 private:
  LayerContext context_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<std::string> names_;
  int64_t first_place_ = 0;
  Tap tap_;
  LayerSpec layer_before_;
  LayerSpec last_layer_;
};

}  // namespace braid
