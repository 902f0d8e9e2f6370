#pragma once

#include "parallel/lora_factors.h"
#include "parallel/tensor/dropout_site.h"
#include "parallel/tensor/linear.h"

// The tensor-parallel linear layers with the LoRA adapters that their specs have, if any. Their
// contracts are those of linear.h.
//
// The factor that is replicated works on the SequenceParallelRegion, as a norm does, so only the
// narrow values between A and B travel, behind the frozen weight's GEMM. Adapters take their
// operands before any FP8 cast, so an adapted layer has empty epilogues and casts for itself.
// Backward redraws the dropout masks, and so needs gradients to be on, as they were in forward.
namespace braid {

// What a linear layer's backward needs of its forward.
struct LinearSaved {
  at::Tensor input;        // may be undefined unless needs_input()
  at::Tensor lora_hidden;  // backward recomputes it if it is undefined
};

class LoraColumnLinear {
 public:
  LoraColumnLinear(const AffineSpec& spec, const LayerContext& context);

  Epilogue input_epilogue() const { return lora_ ? Epilogue() : base_.input_epilogue(); }
  Epilogue gradient_epilogue() const { return lora_ ? Epilogue() : base_.gradient_epilogue(); }
  bool needs_input() const { return lora_ || !base_.is_frozen(); }
  GemmOperand base_weight() const { return base_.local().weight(Pass::forward); }

  at::Tensor forward(const at::Tensor& input, const Batch& batch, LinearSaved& saved) const;
  ActivationPair forward(const at::Tensor& input, const Batch& batch, LinearSaved& saved,
                         Activation activation, const Epilogue& epilogue) const;
  at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                      const LinearSaved& saved) const;

 private:
  ColumnParallelLinear base_;
  SequenceParallelRegion region_;
  std::unique_ptr<LoraFactors> lora_;
  DropoutSite dropout_;
  Kernels kernels_;
};

class LoraRowLinear {
 public:
  LoraRowLinear(const AffineSpec& spec, const LayerContext& context);

  Epilogue input_epilogue() const { return lora_ ? Epilogue() : base_.input_epilogue(); }
  Epilogue gradient_epilogue() const { return lora_ ? Epilogue() : base_.gradient_epilogue(); }
  bool needs_input() const { return lora_ || !base_.is_frozen(); }

  at::Tensor forward(const at::Tensor& input, const Batch& batch, LinearSaved& saved) const;

  // residual + dropout(forward(input))
  at::Tensor add_forward(const at::Tensor& input, const Batch& batch, LinearSaved& saved,
                         const at::Tensor& residual, const Dropout& dropout) const;

  // Returns [tokens, inputs].
  at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                      const LinearSaved& saved) const;

  // Also backward through the activation that gave the input. May overwrite `pre_act`.
  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, const LinearSaved& saved,
                      Activation activation, const at::Tensor& pre_act,
                      const Epilogue& epilogue) const;

 private:
  Dropout mask(const Batch& batch) const;
  Arriving start_hidden(const at::Tensor& input, const Batch& batch) const;

  // `run_base` gets the input as the frozen weight's GEMM takes it.
  at::Tensor forward_with(const at::Tensor& input, const Batch& batch, LinearSaved& saved,
                          c10::function_ref<at::Tensor(const at::Tensor&)> run_base) const;

  RowParallelLinear base_;
  SequenceParallelRegion region_;
  std::unique_ptr<LoraFactors> lora_;
  DropoutSite dropout_;
  int first_input_;  // of this rank's slice
  Kernels kernels_;
};

// A linear layer on [tokens, width] matrices that never communicates: a replicated one, or a shard
// whose caller gathers and reduces. It is never in FP8, has no epilogues, and defers no wgrad.
class LocalLoraLinear {
 public:
  // Which it sees: those of the SequenceParallelRegion, or all.
  enum class Tokens : uint8_t { local, all };

  LocalLoraLinear(const AffineSpec& spec, Tokens tokens, const LayerContext& context);

  at::Tensor forward(const at::Tensor& input, const Batch& batch) const;

  // Returns the dgrad plus `addend`, if that is defined.
  at::Tensor backward(const at::Tensor& gradient, const at::Tensor& input, const Batch& batch,
                      const at::Tensor& addend = {}) const;

 private:
  Dropout mask(const Batch& batch) const;

  Affine parameters_;
  std::unique_ptr<LoraFactors> lora_;
  DropoutSite dropout_;
  Tokens tokens_;
  int first_input_;
  Kernels kernels_;
};

}  // namespace braid
