#pragma once

#include "parallel/pipeline/layer.h"
#include "parallel/pipeline/pipeline.h"

namespace braid {

// This rank's layers: one run of them for each chunk.
class Stage {
 public:
  // The sizes in `config` are not read: the mesh has them.
  Stage(const std::vector<LayerDefinition>& model, const ParallelConfig& config,
        const LayerContext& context);

  at::Tensor forward(int chunk, const at::Tensor& input, const Batch& batch) const;

  // Is shown each layer's output, with the layer's place in the model, and returns what is to be
  // used instead. An empty one removes it.
  using Tap = std::function<at::Tensor(int64_t place, const std::string& name, const at::Tensor&)>;
  void set_tap(Tap tap) { tap_ = std::move(tap); }
  bool is_tapped() const { return tap_ != nullptr; }

  const LayerContext& context() const { return context_; }
  const std::vector<LayerSpec>& specs() const { return specs_; }  // of the whole model
  const Pipeline& pipeline() const { return pipeline_; }
  bool gives_loss(int chunk) const { return chunks_[chunk].places.end == std::ssize(specs_); }

  // Of what this rank has of the activations at a chunk's two ends.
  std::vector<int64_t> input_shape(int chunk, const Batch& batch) const;
  std::vector<int64_t> output_shape(int chunk, const Batch& batch) const;

 private:
  struct Chunk {
    Interval places;  // in the model
    int first_layer;  // as the parameters count them, on this rank
    std::vector<std::unique_ptr<Layer>> layers;
  };

  at::Tensor run_layer(const Chunk& chunk, int index, const at::Tensor& input,
                       const Batch& batch) const;
  std::vector<int64_t> shape_after(int64_t place, const Batch& batch) const;

  LayerContext context_;
  Pipeline pipeline_;
  std::vector<LayerSpec> specs_;
  std::vector<Chunk> chunks_;
  Tap tap_;
};

}  // namespace braid
