#pragma once

#include "kernels/dropout.h"
#include "kernels/gemm/linear.h"
#include "parallel/tensor/sequence_parallel_region.h"
#include "parallel/tensor/specs.h"

// Megatron's pair of linear layers. A column linear followed by a row linear costs one all-reduce
// in each direction, or its two halves if the Stream is split, and whatever lies between them works
// on shards. All tensor ranks must call.
//
// Each backward returns the input's gradient, and may leave the parameters' to the WgradStore: so
// its arguments must not be overwritten afterwards.
//
// A layer's input must have come through its input_epilogue(), and its output's gradient, just
// once, through its gradient_epilogue(). That is where they are cast to FP8, and the bias gets its
// gradient.
namespace braid {

// A weight and perhaps a bias.
class Affine {
 public:
  Affine(const AffineSpec& spec, const LayerContext& context);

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
  LocalLinear(const AffineSpec& spec, const LayerContext& context);

  Epilogue input_epilogue() const;
  Epilogue gradient_epilogue() const;

  GemmOperand input(const at::Tensor& cast_values) const;
  GemmOperand gradient(const at::Tensor& cast_values) const;
  GemmOperand weight(Pass pass) const;
  at::Tensor bias() const { return parameters_.bias_values(); }

  void finish_bias_gradient() const;
  void accumulate_wgrad(const at::Tensor& its_gradient, const at::Tensor& its_input) const;

 private:
  Affine parameters_;
  Kernels kernels_;
  at::ScalarType dtype_;
  Fp8Scales* fp8_;
  int64_t matrix_;  // among those of fp8_
};

// What the two below have in common.
class ParallelLinear {
 public:
  Epilogue input_epilogue() const { return local_.input_epilogue(); }
  Epilogue gradient_epilogue() const { return local_.gradient_epilogue(); }

 protected:
  ParallelLinear(const AffineSpec& spec, const LayerContext& context)
      : local_(spec, context),
        region_(context),
        wgrad_store_(context.parameters.wgrad_store()),
        kernels_(context.kernels) {}

  LocalLinear local_;
  SequenceParallelRegion region_;
  WgradStore& wgrad_store_;
  Kernels kernels_;
};

// From the stream to a shard of the output, for all the tokens. Backward takes the input as this
// rank holds it, and gathers it again.
class ColumnParallelLinear : public ParallelLinear {
 public:
  ColumnParallelLinear(const AffineSpec& spec, const LayerContext& context)
      : ParallelLinear(spec, context) {}

  at::Tensor forward(const at::Tensor& input) const;
  ActivationPair forward(const at::Tensor& input, Activation activation,
                         const Epilogue& epilogue) const;
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;
};

// From a shard of the input, for all the tokens, to the stream.
class RowParallelLinear : public ParallelLinear {
 public:
  RowParallelLinear(const AffineSpec& spec, const LayerContext& context);

  at::Tensor forward(const at::Tensor& input) const;

  // residual + dropout(forward(input))
  at::Tensor add_forward(const at::Tensor& input, const at::Tensor& residual,
                         const Dropout& dropout) const;

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;

  // On through the activation that gave the input. It may overwrite input.before.
  at::Tensor backward(const at::Tensor& gradient, const ActivationPair& input,
                      Activation activation, const Epilogue& epilogue) const;

 private:
  at::Tensor local_gemm(const at::Tensor& input, const at::Tensor& residual) const;

  // Returns the gradient of all the tokens.
  GemmOperand add_parameter_gradients(const at::Tensor& gradient, const at::Tensor& input) const;

  Share tensor_;
};

}  // namespace braid
