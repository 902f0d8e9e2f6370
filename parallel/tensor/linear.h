#pragma once

#include "parallel/tensor/specs.h"
#include "parallel/tensor/stream.h"

// Megatron's pair of linear layers. A column linear followed by a row linear costs one all-reduce
// in each direction, or its two halves if the Stream is split, and whatever lies between them works
// on shards. All tensor ranks must call.
//
// Each backward returns the input's gradient, and may leave the parameters' to the GradientSink: so
// its arguments must not be overwritten afterwards.
namespace braid {

// A weight and perhaps a bias.
class Affine {
 public:
  Affine(const AffineSpec& spec, ParameterSet& parameters);

  const Parameter& weight() const { return *weight_; }
  const Parameter* bias() const { return bias_; }
  at::Tensor bias_values() const { return bias_ != nullptr ? bias_->weight() : at::Tensor(); }

 private:
  const Parameter* weight_;
  const Parameter* bias_;
};

// One rank's products, with no communication.
class LocalLinear {
 public:
  LocalLinear(const AffineSpec& spec, const LayerContext& context)
      : parameters_(spec, context.parameters), kernels_(context.kernels) {}

  at::Tensor forward(const at::Tensor& input, bool adds_bias) const;
  at::Tensor input_gradient(const at::Tensor& gradient) const;
  void add_parameter_gradients(const at::Tensor& gradient, const at::Tensor& input) const;

 private:
  Affine parameters_;
  Kernels kernels_;
};

// From the stream to a shard of the output, for all the tokens. Backward takes the input as this
// rank holds it, and gathers it again.
class ColumnLinear {
 public:
  ColumnLinear(const AffineSpec& spec, const LayerContext& context)
      : local_(spec, context), stream_(context), sink_(context.parameters.sink()) {}

  at::Tensor forward(const at::Tensor& input) const;
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;

 private:
  LocalLinear local_;
  Stream stream_;
  GradientSink& sink_;
};

// From a shard of the input, for all the tokens, to the stream.
class RowLinear {
 public:
  RowLinear(const AffineSpec& spec, const LayerContext& context)
      : local_(spec, context),
        stream_(context),
        sink_(context.parameters.sink()),
        adds_bias_(context.mesh.tensor().rank() == 0) {}

  at::Tensor forward(const at::Tensor& input) const;
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;

 private:
  LocalLinear local_;
  Stream stream_;
  GradientSink& sink_;
  bool adds_bias_;  // one rank does, so the sum has it once and it needs no pass of its own
};

}  // namespace braid
