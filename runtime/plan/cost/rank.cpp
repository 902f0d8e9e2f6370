#include "runtime/plan/cost/rank.h"

#include <utility>

namespace braid::dry {

int64_t outputs_of(const Placement& weight) { return weight.local_shape().front(); }

Arriving Rank::begin(const CommOp& comm, const Tensor& result, const Tensor& source) {
  Arriving arriving{result, sim.start(comm, {result, source})};
  if (!load.overlap) sim.wait(arriving.pending);
  return arriving;
}

Tensor Rank::get(Arriving& arriving) {
  sim.wait(arriving.pending);
  return arriving.tensor;
}

Arriving Rank::gather(int64_t element) {
  if (!load.splits_stream) return {};
  const int64_t bytes = load.tokens() * load.hidden * element;
  need_scratch(element == 1 ? "FP8 stream" : "stream", bytes);
  return begin({Axis::tensor, CommOp::Kind::all_gather, bytes}, {});
}

Arriving Rank::sum(const Tensor& term) {
  if (!load.splits_stream)
    return begin({Axis::tensor, CommOp::Kind::all_reduce, load.stream_bytes()}, term);
  return begin({Axis::tensor, CommOp::Kind::reduce_scatter, load.stream_bytes()},
               sim.allocate(load.held_bytes()), term);
}

Tensor Rank::column_forward(const AffineSpec& spec) {
  get(gather(load.operand()));
  return product(spec.weight, Way::forward);
}

Tensor Rank::column_backward(const AffineSpec& spec, const Tensor& gradient, const Tensor& input) {
  if (load.defers) {
    run_or_defer([this, &spec, gradient, input] {
      get(gather(load.operand()));
      accumulate_wgrad(spec.weight);
    });
    return get(sum(product(spec.weight, Way::backward)));
  }
  Arriving whole_input = gather(load.operand());
  Arriving input_gradient = sum(product(spec.weight, Way::backward));
  get(whole_input);
  accumulate_wgrad(spec.weight);
  return get(input_gradient);
}

Tensor Rank::row_forward(const AffineSpec& spec) {
  return get(sum(product(spec.weight, Way::forward)));
}

Tensor Rank::row_backward(const AffineSpec& spec, const Tensor& gradient, const Tensor& input) {
  get(gather(load.operand()));
  run_or_defer([this, &spec, gradient, input] {
    if (load.defers) get(gather(load.operand()));
    accumulate_wgrad(spec.weight);
  });
  return product(spec.weight, Way::backward);
}

Tensor Rank::product(const Placement& weight, Way way) {
  const Shape shape = weight.local_shape();
  const int64_t rows = load.tokens();
  const int64_t inputs = shape[way == Way::forward ? 1 : 0];
  const int64_t outputs = shape[way == Way::forward ? 0 : 1];
  Tensor output = sim.allocate(rows * outputs * load.element());
  if (load.casts() && load.shards_weights) {
    const int64_t copies = way == Way::forward ? 1 : 2;
    sim.temporary(copies * inputs * outputs);
    sim.memory_kernel((1 + 2 * copies) * inputs * outputs);
  } else if (load.casts()) {
    cast_weights[weight.name] = 2 * inputs * outputs;  // by rows and by columns
  }
  sim.multiply(load.precision, {rows, inputs, outputs},
               (rows + outputs) * inputs * load.operand() + rows * outputs * load.element());
  return output;
}

void Rank::multiply(int64_t rows, int64_t inputs, int64_t outputs, int64_t count) {
  sim.multiply(load.plain_precision(), {rows, inputs, outputs},
               count * (rows * (inputs + outputs) + inputs * outputs) * load.element(), count);
}

void Rank::accumulate_wgrad(const Placement& weight) {
  const Shape shape = weight.local_shape();
  if (!load.casts()) return accumulate_wgrad(load.tokens(), shape[1], shape[0]);
  const int64_t operands = load.tokens() * (shape[0] + shape[1]);
  sim.temporary(operands);  // transposed
  sim.memory_kernel(2 * operands);
  sim.multiply(Precision::fp8, {shape[0], load.tokens(), shape[1]},
               operands + 2 * kFloatBytes * shape[0] * shape[1]);
}

// A CPU first widens the factors to the gradient's float.
void Rank::accumulate_wgrad(int64_t rows, int64_t inputs, int64_t outputs) {
  const int64_t operands = rows * (inputs + outputs);
  if (!load.on_gpu && load.element() < kFloatBytes) sim.temporary(operands * kFloatBytes);
  sim.multiply(load.on_gpu ? load.plain_precision() : Precision::fp32, {outputs, rows, inputs},
               operands * load.element() + 2 * kFloatBytes * inputs * outputs);
}

void Rank::run_or_defer(std::function<void()> product) {
  load.defers ? deferred_.push_back(std::move(product)) : product();
}

void Rank::run_deferred() {
  for (std::function<void()>& product : std::exchange(deferred_, {}))
    std::exchange(product, nullptr)();
}

void Rank::need_scratch(const std::string& name, int64_t bytes) {
  scratch[name] = std::max(scratch[name], bytes);
}

}  // namespace braid::dry
