#include "runtime/plan/cost/rank_simulator.h"

#include <utility>

#include "kernels/nf4.h"

namespace braid::cost {

Linear::Linear(const Placement& weight, const Workload& load)
    : name(weight.name),
      is_column_parallel(!weight.slices.empty() && !weight.has_tensor_copies() &&
                         weight.split_dimension == 0),
      is_row_parallel(!weight.slices.empty() && weight.split_dimension > 0),
      rows(is_column_parallel || is_row_parallel ? load.tokens() : load.local_tokens()),
      outputs(weight.local_shape().front()),
      inputs(product(weight.local_shape()) / outputs),
      is_frozen(weight.is_frozen),
      is_nf4(weight.is_nf4) {}

int64_t Linear::lora_rank() const {
  int64_t sum = 0;
  for (const Adapter& adapter : adapters) sum += adapter.rank;
  return sum;
}

Tensor RankSimulator::dequantize(const Linear& linear) {
  if (!linear.is_nf4) return nullptr;
  const int64_t elements = linear.inputs * linear.outputs;
  memory_kernel(elements * load.element() + Nf4Format().bytes_of(round_up(elements, kNf4Block)));
  return allocate(elements * load.element());
}

AsyncTensor RankSimulator::begin(const CommOp& comm, const Tensor& result, const Tensor& source) {
  AsyncTensor async{result, start(comm, {result, source})};
  if (!load.overlap) wait(async.pending);
  return async;
}

Tensor RankSimulator::get(AsyncTensor& async) {
  wait(async.pending);
  return async.tensor;
}

AsyncTensor RankSimulator::gather(int64_t element, std::optional<int64_t> width) {
  if (!load.sequence_parallel) return {};
  const int64_t bytes = load.tokens() * width.value_or(load.model.hidden) * element;
  need_scratch(element == 1 ? "FP8 stream" : "stream", bytes);
  return begin({Axis::tensor, CommOp::Kind::all_gather, bytes}, {});
}

AsyncTensor RankSimulator::sum(const Tensor& term, std::optional<int64_t> width) {
  const int64_t bytes = load.tokens() * width.value_or(load.model.hidden) * load.element();
  if (!load.sequence_parallel) return begin({Axis::tensor, CommOp::Kind::all_reduce, bytes}, term);
  return begin({Axis::tensor, CommOp::Kind::reduce_scatter, bytes},
               allocate(bytes / load.topology.tensor), term);
}

Tensor RankSimulator::dropout_and_cast(const Tensor& input, bool drops, int64_t element) {
  if (!drops && element == load.element()) return input;
  memory_kernel(load.local_bytes() + load.local_elements() * element);
  return allocate(load.local_elements() * element);
}

// Pipelined, each tensor rank's tokens have a GEMM of their own, and the last awaits the gather.
Tensor RankSimulator::gather_and_gemm(const Linear& linear, bool is_dgrad, int64_t width) {
  AsyncTensor whole = gather(load.operand(), width);
  if (!load.pipelines_tensor || !load.sequence_parallel) {
    get(whole);
    return local_gemm(linear, is_dgrad);
  }
  Tensor output = prepare_gemm(linear, is_dgrad);
  memory_kernel(2 * load.local_tokens() * width * load.operand());  // copies its own tokens
  for (int piece = 1; piece < load.topology.tensor; ++piece)
    gemm_of_rows(linear, is_dgrad, load.local_tokens());
  get(whole);
  gemm_of_rows(linear, is_dgrad, load.local_tokens());
  return output;
}

// Pipelined, the reduce-scatter starts after the first GEMM, and keeps all its terms to add them.
Tensor RankSimulator::gemm_and_sum(const Linear& linear, bool is_dgrad, int64_t width) {
  if (!load.pipelines_tensor) return get(sum(local_gemm(linear, is_dgrad), width));
  Tensor partial = prepare_gemm(linear, is_dgrad);
  if (!load.sequence_parallel) {
    gemm_and_all_reduce_pieces(linear, is_dgrad, width);
    return partial;
  }
  gemm_of_rows(linear, is_dgrad, load.local_tokens());
  AsyncTensor result = sum(allocate(load.tokens() * width * load.element()), width);
  for (int piece = 1; piece < load.topology.tensor; ++piece)
    gemm_of_rows(linear, is_dgrad, load.local_tokens());
  get(result);
  memory_kernel((load.tokens() + load.local_tokens()) * width * load.element());
  return result.tensor;
}

void RankSimulator::gemm_and_all_reduce_pieces(const Linear& linear, bool is_dgrad, int64_t width) {
  constexpr int64_t kPieces = 4;  // as in SequenceParallelRegion
  const int64_t most = divide_up(load.tokens(), kPieces);
  std::vector<PendingComm> sums;
  for (int64_t done = 0; done < load.tokens(); done += most) {
    const int64_t rows = std::min(most, load.tokens() - done);
    gemm_of_rows(linear, is_dgrad, rows);
    sums.push_back(start({Axis::tensor, CommOp::Kind::all_reduce, rows * width * load.element()}));
  }
  for (PendingComm& each : sums) wait(each);
}

Tensor RankSimulator::forward(const Linear& linear) {
  const Tensor weight = dequantize(linear);
  if (linear.is_column_parallel) return gather_and_gemm(linear, /*is_dgrad=*/false, linear.inputs);
  return linear.is_row_parallel ? gemm_and_sum(linear, /*is_dgrad=*/false, linear.outputs)
                                : local_gemm(linear, /*is_dgrad=*/false);
}

Tensor RankSimulator::backward(const Linear& linear, const Tensor& gradient, const Tensor& input) {
  const int64_t width = linear.is_row_parallel ? linear.outputs : linear.inputs;  // communicated
  const Tensor weight = dequantize(linear);
  if (linear.is_column_parallel && !load.defers_wgrad && !linear.is_frozen) {
    AsyncTensor whole_input = gather(load.operand(), width);
    AsyncTensor dgrad = sum(local_gemm(linear, /*is_dgrad=*/true), width);
    get(whole_input);
    accumulate_wgrad(linear);
    return get(dgrad);
  }
  const bool pipelines = linear.is_row_parallel && load.pipelines_tensor && load.sequence_parallel;
  Tensor dgrad = pipelines ? gather_and_gemm(linear, /*is_dgrad=*/true, width) : nullptr;
  if (linear.is_row_parallel && !pipelines) get(gather(load.operand(), width));
  if (!linear.is_frozen)
    run_or_defer([this, &linear, width, gradient, input] {
      if (load.defers_wgrad && (linear.is_column_parallel || linear.is_row_parallel))
        get(gather(load.operand(), width));
      accumulate_wgrad(linear);
    });
  if (linear.is_column_parallel) return gemm_and_sum(linear, /*is_dgrad=*/true, width);
  return pipelines ? dgrad : local_gemm(linear, /*is_dgrad=*/true);
}

void RankSimulator::cast_weight(const Linear& linear, bool is_transposed) {
  const int64_t elements = linear.inputs * linear.outputs;
  if (!load.shards_weights && !linear.is_nf4) {
    fp8_weights[linear.name] = 2 * elements;  // with its transpose
    return;
  }
  const int64_t copies = is_transposed ? 2 : 1;
  temporary(copies * elements);
  memory_kernel((2 + copies) * elements);
}

Tensor RankSimulator::local_gemm(const Linear& linear, bool is_dgrad) {
  Tensor output = prepare_gemm(linear, is_dgrad);
  gemm_of_rows(linear, is_dgrad, linear.rows);
  return output;
}

// Allocates the output, and casts the weight.
Tensor RankSimulator::prepare_gemm(const Linear& linear, bool is_dgrad) {
  Tensor output =
      allocate(linear.rows * (is_dgrad ? linear.inputs : linear.outputs) * load.element());
  if (load.is_fp8()) cast_weight(linear, is_dgrad);
  return output;
}

void RankSimulator::gemm_of_rows(const Linear& linear, bool is_dgrad, int64_t rows) {
  const int64_t inputs = is_dgrad ? linear.outputs : linear.inputs;
  const int64_t outputs = is_dgrad ? linear.inputs : linear.outputs;
  gemm(load.precision, {rows, inputs, outputs},
       (rows + outputs) * inputs * load.operand() + rows * outputs * load.element());
}

void RankSimulator::plain_gemm(int64_t rows, int64_t inputs, int64_t outputs, int64_t count) {
  gemm(load.non_fp8_precision(), {rows, inputs, outputs},
       count * (rows * (inputs + outputs) + inputs * outputs) * load.element(), count);
}

void RankSimulator::accumulate_wgrad(const Linear& linear) {
  if (!load.is_fp8()) return accumulate_wgrad(linear.rows, linear.inputs, linear.outputs);
  const int64_t operands = linear.rows * (linear.outputs + linear.inputs);
  temporary(operands);  // transposed
  // A cast writes the wide operand's copy. That of the residual stream's width is a pass of its
  // own.
  memory_kernel(operands + linear.rows * std::min(linear.outputs, linear.inputs));
  gemm(Precision::fp8, {linear.outputs, linear.rows, linear.inputs},
       operands + 2 * kFloatBytes * linear.outputs * linear.inputs);
}

// A CPU first converts the operands of a small one to fp32, the gradient's dtype.
int64_t RankSimulator::wgrad_workspace(int64_t rows, int64_t inputs, int64_t outputs) const {
  const bool is_blocked = load.fuses && rows * inputs * outputs >= 1 << 21;
  const bool widens = !load.on_gpu && !is_blocked && load.element() < kFloatBytes;
  return widens ? rows * (inputs + outputs) * kFloatBytes : 0;
}

void RankSimulator::accumulate_wgrad(int64_t rows, int64_t inputs, int64_t outputs) {
  const int64_t operands = rows * (inputs + outputs);
  temporary(wgrad_workspace(rows, inputs, outputs));
  gemm(load.on_gpu ? load.non_fp8_precision() : Precision::fp32, {outputs, rows, inputs},
       operands * load.element() + 2 * kFloatBytes * inputs * outputs);
}

void RankSimulator::run_or_defer(std::function<void()> wgrad) {
  load.defers_wgrad ? deferred_.push_back(std::move(wgrad)) : wgrad();
}

void RankSimulator::run_deferred() {
  for (std::function<void()>& wgrad : std::exchange(deferred_, {})) std::exchange(wgrad, nullptr)();
}

void RankSimulator::need_scratch(const std::string& name, int64_t bytes) {
  scratch[name] = std::max(scratch[name], bytes);
}

}  // namespace braid::cost
