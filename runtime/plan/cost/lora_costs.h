#pragma once

#include "parallel/pass.h"
#include "runtime/plan/cost/rank_simulator.h"

// Simulates linear layers with the LoRA adapters that they have, if any: LoraColumnLinear,
// LoraRowLinear, LocalLoraLinear and ExpertLora.
namespace braid::cost {

// SequenceParallelRegion::gather_to_keep.
AsyncTensor gather_narrow(RankSimulator& sim, int64_t width, const Tensor& local);

// Appends the adapters' hidden values, which backward needs, to `hidden`.
Tensor lora_forward(RankSimulator& sim, const Linear& linear, std::vector<Tensor>& hidden);

// Without `has_hidden`, it recomputes those.
Tensor lora_backward(RankSimulator& sim, const Linear& linear, const Tensor& gradient,
                     const Tensor& input, bool has_hidden = true);

// LocalLoraLinear on `rows` tokens. Returns the output, or the dgrad.
Tensor local_linear(RankSimulator& sim, const Linear& linear, int64_t rows, Pass pass);

// The adapters alone, for the local experts' `rows` of one matrix, whose `widths` are
// those of its inputs and its outputs.
void expert_lora_pass(RankSimulator& sim, const std::vector<Linear::Adapter>& adapters,
                      int64_t rows, std::array<int64_t, 2> widths, int64_t experts, Pass pass);

}  // namespace braid::cost
