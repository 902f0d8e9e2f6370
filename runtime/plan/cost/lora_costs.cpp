#include "runtime/plan/cost/lora_costs.h"

namespace braid::cost {
namespace {

bool lora_drops(const RankSimulator& sim) {
  return sim.load.model.trainability.config().lora.dropout > 0;
}

// The replicated factor sees only the local tokens.
int64_t rows_of_a(const RankSimulator& sim, const Linear& linear) {
  return linear.is_column_parallel ? sim.load.local_tokens() : sim.load.tokens();
}

int64_t rows_of_b(const RankSimulator& sim, const Linear& linear) {
  return linear.is_row_parallel ? sim.load.local_tokens() : sim.load.tokens();
}

Tensor narrow_tensor(RankSimulator& sim, const Linear& linear, int64_t rows) {
  const int64_t bytes = rows * linear.lora_rank() * sim.load.element();
  sim.memory_kernel(2 * bytes);  // the scale
  return sim.allocate(bytes);
}

// With dropout each adapter has a masked copy of the input, and a GEMM of its own.
Tensor forward_a(RankSimulator& sim, const Linear& linear) {
  const int64_t rows = rows_of_a(sim, linear);
  if (!lora_drops(sim)) sim.plain_gemm(rows, linear.inputs, linear.lora_rank());
  for (size_t i = 0; lora_drops(sim) && i < linear.adapters.size(); ++i) {
    const Tensor dropped = sim.allocate(rows * linear.inputs * sim.load.element());
    sim.memory_kernel(2 * rows * linear.inputs * sim.load.element());
    sim.plain_gemm(rows, linear.inputs, linear.adapters[i].rank);
  }
  return narrow_tensor(sim, linear, rows);
}

void backward_a(RankSimulator& sim, const Linear& linear) {
  const int64_t rows = rows_of_a(sim, linear);
  const int64_t bytes = rows * linear.inputs * sim.load.element();
  if (!lora_drops(sim)) {
    sim.plain_gemm(rows, linear.lora_rank(), linear.inputs);
    sim.memory_kernel(bytes);  // it accumulates
  }
  for (size_t i = 0; i < linear.adapters.size(); ++i) {
    sim.accumulate_wgrad(rows, linear.inputs, linear.adapters[i].rank);
    if (!lora_drops(sim)) continue;
    sim.temporary((i > 0 ? 2 : 1) * bytes);
    sim.plain_gemm(rows, linear.adapters[i].rank, linear.inputs);
    sim.memory_kernel(5 * bytes);
  }
}

// An adapted layer casts its own operand.
Tensor cast_for_base(RankSimulator& sim, int64_t elements) {
  if (!sim.load.is_fp8()) return nullptr;
  sim.memory_kernel(elements * (sim.load.element() + 1));
  return sim.allocate(elements);
}

}  // namespace

AsyncTensor gather_narrow(RankSimulator& sim, int64_t width, const Tensor& local) {
  if (!sim.load.sequence_parallel) return {local};
  const int64_t bytes = sim.load.tokens() * width * sim.load.element();
  return sim.begin({Axis::tensor, CommOp::Kind::all_gather, bytes}, sim.allocate(bytes), local);
}

Tensor lora_forward(RankSimulator& sim, const Linear& linear, std::vector<Tensor>& hidden) {
  if (linear.adapters.empty()) return sim.forward(linear);
  AsyncTensor arriving = linear.is_column_parallel
                             ? gather_narrow(sim, linear.lora_rank(), forward_a(sim, linear))
                             : sim.sum(forward_a(sim, linear), linear.lora_rank());
  const Tensor cast = cast_for_base(sim, rows_of_a(sim, linear) * linear.inputs);
  Tensor output = sim.forward(linear);
  hidden.push_back(sim.get(arriving));
  for (const auto& [rank, outputs] : linear.adapters) {
    sim.plain_gemm(rows_of_b(sim, linear), rank, outputs);
    sim.memory_kernel(rows_of_b(sim, linear) * outputs * sim.load.element());  // it accumulates
  }
  return output;
}

Tensor lora_backward(RankSimulator& sim, const Linear& linear, const Tensor& gradient,
                     const Tensor& input, bool has_hidden) {
  if (linear.adapters.empty()) return sim.backward(linear, gradient, input);
  if (!has_hidden) sim.get(sim.sum(forward_a(sim, linear), linear.lora_rank()));
  const int64_t rows = rows_of_b(sim, linear);
  for (const auto& [rank, outputs] : linear.adapters) {
    sim.plain_gemm(rows, outputs, rank);
    sim.accumulate_wgrad(rows, rank, outputs);
  }
  AsyncTensor arriving =
      linear.is_column_parallel
          ? sim.sum(narrow_tensor(sim, linear, rows), linear.lora_rank())
          : gather_narrow(sim, linear.lora_rank(), narrow_tensor(sim, linear, rows));
  Tensor dgrad = sim.backward(linear, cast_for_base(sim, rows * linear.outputs), nullptr);
  sim.get(arriving);
  backward_a(sim, linear);
  return dgrad;
}

Tensor local_linear(RankSimulator& sim, const Linear& linear, int64_t rows, Pass pass) {
  const bool is_forward = pass == Pass::forward;
  const int64_t inputs = is_forward ? linear.inputs : linear.outputs;
  const int64_t outputs = is_forward ? linear.outputs : linear.inputs;
  const Tensor weight = sim.dequantize(linear);
  Tensor result = sim.allocate(rows * outputs * sim.load.element());
  sim.plain_gemm(rows, inputs, outputs);
  if (!is_forward && !linear.is_frozen) sim.accumulate_wgrad(rows, linear.inputs, linear.outputs);
  for (const auto& [rank, its_outputs] : linear.adapters) {
    const int64_t dropped = lora_drops(sim) ? linear.inputs : 0;
    sim.temporary(rows * (linear.lora_rank() + dropped) * sim.load.element());
    sim.plain_gemm(rows, linear.inputs, rank, is_forward ? 1 : 3);
    sim.plain_gemm(rows, rank, its_outputs, is_forward ? 1 : 2);
  }
  return result;
}

void expert_lora_pass(RankSimulator& sim, const std::vector<Linear::Adapter>& adapters,
                      int64_t rows, std::array<int64_t, 2> widths, int64_t experts, Pass pass) {
  const auto [inputs, all_outputs] = widths;
  const int64_t each = divide_up(rows, experts);
  const int64_t row_bytes = rows * sim.load.element();
  const int64_t dropped = lora_drops(sim) ? inputs : 0;
  for (const auto& [rank, outputs] : adapters) {
    sim.plain_gemm(each, inputs, rank, experts);
    sim.plain_gemm(each, rank, outputs, experts);
    sim.memory_kernel(row_bytes * (3 * outputs + 2 * dropped));
    if (pass == Pass::forward) {
      sim.temporary(row_bytes * (rank + std::max(outputs, dropped)));
      continue;
    }
    const int64_t copied = outputs < all_outputs ? outputs : 0;  // its columns of the gradient
    const int64_t of_wgrads = row_bytes * (rank + copied + dropped) +
                              sim.wgrad_workspace(each, rank, std::max(inputs, outputs));
    sim.temporary(row_bytes * rank + std::max(of_wgrads, row_bytes * inputs));
    sim.plain_gemm(each, rank, inputs, experts);
    sim.plain_gemm(rank, each, inputs, experts);
    sim.plain_gemm(outputs, each, rank, experts);
    sim.memory_kernel(3 * row_bytes * inputs);
  }
}

}  // namespace braid::cost
