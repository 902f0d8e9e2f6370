#include "parallel/context/zigzag_recurrence.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "utils/box.h"

namespace braid {

at::Tensor ZigzagRecurrence::all_gather(const at::Tensor& own) const {
  Shape shape = own.unflatten(0, {-1, 2}).sizes().vec();
  shape.insert(shape.begin(), ranks_.size());
  at::Tensor all = own.new_empty(shape);
  ranks_.all_gather(all, own.contiguous()).wait();
  return all;
}

at::Tensor ZigzagRecurrence::of_chunk(const at::Tensor& all, int chunk) const {
  return chunk < ranks_.size() ? all[chunk].select(1, 0) : all[chunks() - 1 - chunk].select(1, 1);
}

// Each chunk gives its tail. If it is shorter than `tokens`, a history spans several.
at::Tensor ZigzagRecurrence::history(const at::Tensor& inputs, int64_t tokens) const {
  if (ranks_.size() == 1 || tokens == 0) return {};
  const int64_t tail = std::min(tokens, inputs.size(1));
  const at::Tensor all = all_gather(inputs.slice(1, -tail));
  std::vector parts{all.new_zeros({all.size(1), tokens, inputs.size(2)})};
  for (int chunk = 0; chunk < chunks(); ++chunk) parts.push_back(of_chunk(all, chunk));
  const at::Tensor in_order = at::cat(parts, 1);
  const auto before = [&](int half) { return in_order.narrow(1, own_chunk(half) * tail, tokens); };
  return at::stack({before(0), before(1)}, 1).flatten(0, 1);
}

void ZigzagRecurrence::history_backward(const at::Tensor& of_history,
                                        const at::Tensor& of_inputs) const {
  if (!of_history.defined()) return;
  const at::Tensor halves = of_history.unflatten(0, {-1, 2});
  const int64_t samples = halves.size(0);
  const int64_t tokens = halves.size(2);
  const int64_t width = halves.size(3);
  const int64_t tail = std::min(tokens, of_inputs.size(1));
  const at::Tensor in_order = halves.new_zeros({samples, tokens + chunks() * tail, width});
  for (const int half : {0, 1})
    in_order.narrow(1, own_chunk(half) * tail, tokens).add_(halves.select(1, half));
  const at::Tensor all = halves.new_empty({ranks_.size(), samples, 2, tail, width});
  for (int chunk = 0; chunk < chunks(); ++chunk)
    of_chunk(all, chunk).copy_(in_order.narrow(1, tokens + chunk * tail, tail));
  const at::Tensor own = all[ranks_.rank()];
  ranks_.reduce_scatter(own, all).wait();
  of_inputs.slice(1, -tail).add_(own.flatten(0, 1));
}

StatePassing ZigzagRecurrence::state_passing(bool is_reversed) const {
  if (ranks_.size() == 1) return {};
  return [this, is_reversed](const StateMap& own) { return first_states(own, is_reversed); };
}

at::Tensor ZigzagRecurrence::first_states(const StateMap& own, bool is_reversed) const {
  const int64_t rows = own.transition.size(3);
  const at::Tensor all = all_gather(at::cat({own.transition, own.offset}, 3));
  const at::Tensor states = all.new_empty(own.offset.sizes()).unflatten(0, {-1, 2});
  at::Tensor state = all.new_zeros(states.select(1, 0).sizes());
  // In either direction, this rank's chunks come at the same two turns.
  for (int turn = 0; turn < own_chunk(1); ++turn) {
    if (turn == own_chunk(0)) states.select(1, is_reversed ? 1 : 0).copy_(state);
    const at::Tensor map = of_chunk(all, is_reversed ? chunks() - 1 - turn : turn);
    state = map.slice(3, 0, rows).matmul(state).add_(map.slice(3, rows));
  }
  states.select(1, is_reversed ? 0 : 1).copy_(state);
  return states.flatten(0, 1);
}

}  // namespace braid
