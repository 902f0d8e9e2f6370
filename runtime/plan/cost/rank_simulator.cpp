#include "runtime/plan/cost/rank_simulator.h"

#include <utility>

namespace braid::cost {

int64_t outputs_of(const Placement& weight) { return weight.local_shape().front(); }

AsyncTensor RankSimulator::begin(const CommOp& comm, const Tensor& result, const Tensor& source) {
  AsyncTensor async{result, sim.start(comm, {result, source})};
  if (!load.overlap) sim.wait(async.pending);
  return async;
}

Tensor RankSimulator::get(AsyncTensor& async) {
  sim.wait(async.pending);
  return async.tensor;
}

AsyncTensor RankSimulator::gather(int64_t element) {
  if (!load.sequence_parallel) return {};
  const int64_t bytes = load.tokens() * load.hidden * element;
  need_scratch(element == 1 ? "FP8 stream" : "stream", bytes);
  return begin({Axis::tensor, CommOp::Kind::all_gather, bytes}, {});
}

AsyncTensor RankSimulator::sum(const Tensor& term) {
  if (!load.sequence_parallel)
    return begin({Axis::tensor, CommOp::Kind::all_reduce, load.stream_bytes()}, term);
  return begin({Axis::tensor, CommOp::Kind::reduce_scatter, load.stream_bytes()},
               sim.allocate(load.local_bytes()), term);
}

Tensor RankSimulator::column_forward(const AffineSpec& spec) {
  get(gather(load.operand()));
  return product(spec.weight, Way::forward);
}

Tensor RankSimulator::column_backward(const AffineSpec& spec, const Tensor& gradient,
                                      const Tensor& input) {
  if (load.defers_wgrad) {
    run_or_defer([this, &spec, gradient, input] {
      get(gather(load.operand()));
      accumulate_wgrad(spec.weight);
    });
    return get(sum(product(spec.weight, Way::backward)));
  }
  AsyncTensor whole_input = gather(load.operand());
  AsyncTensor input_gradient = sum(product(spec.weight, Way::backward));
  get(whole_input);
  accumulate_wgrad(spec.weight);
  return get(input_gradient);
}

Tensor RankSimulator::row_forward(const AffineSpec& spec) {
  return get(sum(product(spec.weight, Way::forward)));
}

Tensor RankSimulator::row_backward(const AffineSpec& spec, const Tensor& gradient,
                                   const Tensor& input) {
  get(gather(load.operand()));
  run_or_defer([this, &spec, gradient, input] {
    if (load.defers_wgrad) get(gather(load.operand()));
    accumulate_wgrad(spec.weight);
  });
  return product(spec.weight, Way::backward);
}

Tensor RankSimulator::product(const Placement& weight, Way way) {
  const Shape shape = weight.local_shape();
  const int64_t rows = load.tokens();
  const int64_t inputs = shape[way == Way::forward ? 1 : 0];
  const int64_t outputs = shape[way == Way::forward ? 0 : 1];
  Tensor output = sim.allocate(rows * outputs * load.element());
  if (load.is_fp8() && load.shards_weights) {
    const int64_t copies = way == Way::forward ? 1 : 2;
    sim.temporary(copies * inputs * outputs);
    sim.memory_kernel((1 + 2 * copies) * inputs * outputs);
  } else if (load.is_fp8()) {
    fp8_weights[weight.name] = 2 * inputs * outputs;  // by rows and by columns
  }
  sim.gemm(load.precision, {rows, inputs, outputs},
           (rows + outputs) * inputs * load.operand() + rows * outputs * load.element());
  return output;
}

void RankSimulator::gemm(int64_t rows, int64_t inputs, int64_t outputs, int64_t count) {
  sim.gemm(load.non_fp8_precision(), {rows, inputs, outputs},
           count * (rows * (inputs + outputs) + inputs * outputs) * load.element(), count);
}

void RankSimulator::accumulate_wgrad(const Placement& weight) {
  const Shape shape = weight.local_shape();
  if (!load.is_fp8()) return accumulate_wgrad(load.tokens(), shape[1], shape[0]);
  const int64_t operands = load.tokens() * (shape[0] + shape[1]);
  sim.temporary(operands);  // transposed
  sim.memory_kernel(2 * operands);
  sim.gemm(Precision::fp8, {shape[0], load.tokens(), shape[1]},
           operands + 2 * kFloatBytes * shape[0] * shape[1]);
}

// A CPU first widens the factors to the gradient's float.
void RankSimulator::accumulate_wgrad(int64_t rows, int64_t inputs, int64_t outputs) {
  const int64_t operands = rows * (inputs + outputs);
  if (!load.on_gpu && load.element() < kFloatBytes) sim.temporary(operands * kFloatBytes);
  sim.gemm(load.on_gpu ? load.non_fp8_precision() : Precision::fp32, {outputs, rows, inputs},
           operands * load.element() + 2 * kFloatBytes * inputs * outputs);
}

void RankSimulator::run_or_defer(std::function<void()> product) {
  load.defers_wgrad ? deferred_.push_back(std::move(product)) : product();
}

void RankSimulator::run_deferred() {
  for (std::function<void()>& product : std::exchange(deferred_, {}))
    std::exchange(product, nullptr)();
}

void RankSimulator::need_scratch(const std::string& name, int64_t bytes) {
  scratch[name] = std::max(scratch[name], bytes);
}

}  // namespace braid::cost
