#pragma once

#include "kernels/dropout.h"
#include "kernels/gemm/linear.h"
#include "parallel/fp8_scales.h"
#include "parallel/tensor/sequence_parallel_region.h"
#include "parallel/tensor/specs.h"

// Megatron's tensor-parallel linear layers. A column-parallel one followed by a row-parallel one
// costs an all-reduce in each pass or, with sequence parallelism, an all-gather and a
// reduce-scatter. All tensor ranks must call. Those that no other GEMM can hide are pipelined with
// their own, where the TensorOverlap says so.
//
// backward() returns the dgrad, and may defer the wgrad GEMM to the WgradStore, so its arguments
// must not be overwritten afterwards. A frozen weight has no wgrad, and its backward needs no
// input.
//
// The input must have passed through input_epilogue(), and the output's gradient, exactly once,
// through gradient_epilogue(). Those cast to FP8, and accumulate the bias's gradient.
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

// One rank's GEMM operands and wgrad, with no communication.
class LocalLinear {
 public:
  LocalLinear(const AffineSpec& spec, const LayerContext& context);

  // With `for_wgrad`, an FP8 cast may write wgrad's layout too, for the next two to take.
  Epilogue input_epilogue(bool for_wgrad) const;
  Epilogue gradient_epilogue(bool for_wgrad) const;

  // The same numbers, column-major if the last cast has just written them so.
  at::Tensor input_for_wgrad(const at::Tensor& cast_values) const;
  at::Tensor gradient_for_wgrad(const at::Tensor& cast_values) const;

  GemmOperand input(const at::Tensor& cast_values) const;
  GemmOperand gradient(const at::Tensor& cast_values) const;
  GemmOperand weight(Pass pass) const;
  at::Tensor bias() const { return parameters_.bias_values(); }
  bool is_frozen() const { return parameters_.weight().is_frozen(); }

  void finish_bias_gradient() const;
  void accumulate_wgrad(const at::Tensor& its_gradient, const at::Tensor& its_input) const;

 private:
  Affine parameters_;
  Kernels kernels_;
  at::ScalarType dtype_;
  Fp8Scales* fp8_;
  int64_t matrix_;  // index in fp8_
  mutable Fp8Layouts last_input_;
  mutable Fp8Layouts last_gradient_;
};

// What the column-parallel and the row-parallel layer share.
class ParallelLinear {
 public:
  ParallelLinear(const AffineSpec& spec, const LayerContext& context)
      : local_(spec, context),
        region_(context),
        wgrad_store_(context.parameters.wgrad_store()),
        kernels_(context.kernels),
        overlap_(context.tensor_overlap) {}

  bool is_frozen() const { return local_.is_frozen(); }
  const LocalLinear& local() const { return local_; }

 protected:
  struct Gathered {
    at::Tensor whole;
    at::Tensor output;
  };

  // gather(local) x weight^T + bias, if the TensorOverlap has the two pipelined.
  std::optional<Gathered> try_gather_and_gemm(const GemmOperand& local, const GemmOperand& weight,
                                              const at::Tensor& bias) const;

  // reduce(input x weight^T + bias), pipelined or not.
  at::Tensor gemm_and_reduce(const GemmOperand& input, const GemmOperand& weight,
                             const at::Tensor& bias) const;

  LocalLinear local_;
  SequenceParallelRegion region_;
  WgradStore& wgrad_store_;
  Kernels kernels_;
  TensorOverlap* overlap_;
};

// Splits the outputs: from the SequenceParallelRegion to an output shard for all tokens. Backward
// takes the local input, and gathers it again.
class ColumnParallelLinear : public ParallelLinear {
 public:
  using ParallelLinear::ParallelLinear;

  Epilogue input_epilogue() const { return local_.input_epilogue(/*for_wgrad=*/false); }
  Epilogue gradient_epilogue() const { return local_.gradient_epilogue(/*for_wgrad=*/true); }

  at::Tensor forward(const at::Tensor& input) const;
  ActivationPair forward(const at::Tensor& input, Activation activation,
                         const Epilogue& epilogue) const;
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;
};

// Splits the inputs: from an input shard for all tokens to the SequenceParallelRegion.
class RowParallelLinear : public ParallelLinear {
 public:
  using ParallelLinear::ParallelLinear;

  Epilogue input_epilogue() const { return local_.input_epilogue(/*for_wgrad=*/true); }
  Epilogue gradient_epilogue() const { return local_.gradient_epilogue(!region_.is_split()); }

  // What to keep of forward's input. Only backward() takes it.
  at::Tensor to_save(const at::Tensor& input) const { return local_.input_for_wgrad(input); }

  at::Tensor forward(const at::Tensor& input) const;

  // residual + dropout(forward(input))
  at::Tensor add_forward(const at::Tensor& input, const at::Tensor& residual,
                         const Dropout& dropout) const;

  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input) const;

  // Also backward through the activation that gave the input. May overwrite input.pre_act.
  at::Tensor backward(const at::Tensor& gradient, const ActivationPair& input,
                      Activation activation, const Epilogue& epilogue) const;

 private:
  // Runs or defers the wgrad. The output is the dgrad, if that was pipelined with the gather.
  Gathered start_backward(const at::Tensor& gradient, const at::Tensor& input,
                          const GemmOperand& weight) const;
};

}  // namespace braid
