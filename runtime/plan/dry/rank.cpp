#include "runtime/plan/dry/rank.h"

#include <utility>

namespace braid::dry {

int64_t outputs_of(const Placement& weight) { return weight.local_shape().front(); }

Arriving Rank::begin(const Traffic& traffic, const Tensor& result, const Tensor& source) {
  Arriving arriving{result, ledger.start(traffic, {result, source})};
  if (!load.overlap) ledger.wait(arriving.flight);
  return arriving;
}

Tensor Rank::get(Arriving& arriving) {
  ledger.wait(arriving.flight);
  return arriving.tensor;
}

Arriving Rank::gather(int64_t element) {
  if (!load.splits_stream) return {};
  const int64_t bytes = load.tokens() * load.hidden * element;
  need_scratch(element == 1 ? "FP8 stream" : "stream", bytes);
  return begin({Axis::tensor, Traffic::Kind::all_gather, bytes}, {});
}

Arriving Rank::sum(const Tensor& term) {
  if (!load.splits_stream)
    return begin({Axis::tensor, Traffic::Kind::all_reduce, load.stream_bytes()}, term);
  return begin({Axis::tensor, Traffic::Kind::reduce_scatter, load.stream_bytes()},
               ledger.make(load.held_bytes()), term);
}

Tensor Rank::column_forward(const AffineSpec& spec) {
  get(gather(load.operand()));
  return product(spec.weight, Way::forward);
}

Tensor Rank::column_backward(const AffineSpec& spec, const Tensor& gradient, const Tensor& input) {
  if (load.defers) {
    run_or_defer([this, &spec, gradient, input] {
      get(gather(load.operand()));
      add_weight_gradient(spec.weight);
    });
    return get(sum(product(spec.weight, Way::backward)));
  }
  Arriving whole_input = gather(load.operand());
  Arriving input_gradient = sum(product(spec.weight, Way::backward));
  get(whole_input);
  add_weight_gradient(spec.weight);
  return get(input_gradient);
}

Tensor Rank::row_forward(const AffineSpec& spec) {
  return get(sum(product(spec.weight, Way::forward)));
}

Tensor Rank::row_backward(const AffineSpec& spec, const Tensor& gradient, const Tensor& input) {
  get(gather(load.operand()));
  run_or_defer([this, &spec, gradient, input] {
    if (load.defers) get(gather(load.operand()));
    add_weight_gradient(spec.weight);
  });
  return product(spec.weight, Way::backward);
}

Tensor Rank::product(const Placement& weight, Way way) {
  const Shape shape = weight.local_shape();
  const int64_t rows = load.tokens();
  const int64_t inputs = shape[way == Way::forward ? 1 : 0];
  const int64_t outputs = shape[way == Way::forward ? 0 : 1];
  Tensor output = ledger.make(rows * outputs * load.element());
  if (load.casts() && load.shards_weights) {
    const int64_t copies = way == Way::forward ? 1 : 2;
    ledger.borrow(copies * inputs * outputs);
    ledger.move((1 + 2 * copies) * inputs * outputs);
  } else if (load.casts()) {
    cast_weights[weight.name] = 2 * inputs * outputs;  // by rows and by columns
  }
  ledger.multiply(load.precision, {rows, inputs, outputs},
                  (rows + outputs) * inputs * load.operand() + rows * outputs * load.element());
  return output;
}

void Rank::multiply(int64_t rows, int64_t inputs, int64_t outputs, int64_t count) {
  ledger.multiply(load.plain_precision(), {rows, inputs, outputs},
                  count * (rows * (inputs + outputs) + inputs * outputs) * load.element(), count);
}

void Rank::add_weight_gradient(const Placement& weight) {
  const Shape shape = weight.local_shape();
  if (!load.casts()) return add_weight_gradient(load.tokens(), shape[1], shape[0]);
  const int64_t operands = load.tokens() * (shape[0] + shape[1]);
  ledger.borrow(operands);  // transposed
  ledger.move(2 * operands);
  ledger.multiply(Precision::fp8, {shape[0], load.tokens(), shape[1]},
                  operands + 2 * kFloatBytes * shape[0] * shape[1]);
}

// A CPU first widens the factors to the gradient's float.
void Rank::add_weight_gradient(int64_t rows, int64_t inputs, int64_t outputs) {
  const int64_t operands = rows * (inputs + outputs);
  if (!load.on_gpu && load.element() < kFloatBytes) ledger.borrow(operands * kFloatBytes);
  ledger.multiply(load.on_gpu ? load.plain_precision() : Precision::fp32, {outputs, rows, inputs},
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
