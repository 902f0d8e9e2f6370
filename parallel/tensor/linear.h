#pragma once

#include "parallel/layer_context.h"
#include "parallel/tensor/specs.h"

// Megatron's pair of linear layers. A column linear followed by a row linear costs one all-reduce
// in each direction, and whatever lies between them works on shards. All tensor ranks must call.
// Each backward adds to the parameters' gradients, and returns the input's.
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

// From a whole input to a shard of the output.
class ColumnLinear {
 public:
  ColumnLinear(const AffineSpec& spec, const LayerContext& context)
      : local_(spec, context), group_(context.mesh.tensor()) {}

  at::Tensor forward(const at::Tensor& input) const;
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;

 private:
  LocalLinear local_;
  const Communicator& group_;
};

// From a shard of the input to the whole output.
class RowLinear {
 public:
  RowLinear(const AffineSpec& spec, const LayerContext& context)
      : local_(spec, context), group_(context.mesh.tensor()) {}

  at::Tensor forward(const at::Tensor& input) const;
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;

 private:
  LocalLinear local_;
  const Communicator& group_;
};

}  // namespace braid
