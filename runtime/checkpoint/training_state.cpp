#include "runtime/checkpoint/training_state.h"

#include "parallel/fp8_scales.h"

namespace braid {
namespace {

ShardedTensors amax_history_shards(const Engine& engine) {
  if (engine.fp8() == nullptr) return {};
  const bool writes = engine.optimizer().model().mesh().island().rank() == 0;
  return {ShardedTensor::whole("fp8/peaks", engine.fp8()->amax_history(), writes)};
}

}  // namespace

ShardedTensors model_state(const Engine& engine) {
  ShardedTensors state = master_shards(engine.parameters(), engine.optimizer());
  const Mesh& mesh = engine.optimizer().model().mesh();
  const bool writes = mesh.data().rank() == 0 && mesh.tensor().rank() == 0;
  for (const Parameter& buffer : engine.parameters().buffers())
    state.push_back(
        ShardedTensor::whole(weights_name(buffer.placement().name), buffer.weight(), writes));
  return state;
}

ShardedTensors training_state(const Engine& engine) {
  const ShardedTensors moments = optimizer_state_shards(engine.optimizer());
  return joined(model_state(engine), joined(moments, amax_history_shards(engine)));
}

void load_optimizer_state(const TensorIndex& index, TensorReader& reader, const Engine& engine,
                          SavedOptimizer saved, const std::string& prefix) {
  const ShardedTensors state = with_prefix(prefix, optimizer_state_shards(engine.optimizer()));
  if (saved == SavedOptimizer::same) {
    reader.read(state);
  } else {
    for (const ShardedTensor& tensor : state) tensor.values.zero_();
  }
  // A run in another precision has saved no history, and the first step then measures amax afresh.
  read_or_zero(index, reader, with_prefix(prefix, amax_history_shards(engine)));
}

void read_or_zero(const TensorIndex& index, TensorReader& reader, const ShardedTensors& tensors) {
  ShardedTensors stored;
  for (const ShardedTensor& tensor : tensors) {
    tensor.values.zero_();
    if (index.tensors.contains(tensor.name)) stored.push_back(tensor);
  }
  reader.read(stored);
}

ShardedTensors with_prefix(const std::string& prefix, ShardedTensors tensors) {
  for (ShardedTensor& tensor : tensors) tensor.name.insert(0, prefix);
  return tensors;
}

ShardedTensors joined(ShardedTensors first, const ShardedTensors& second) {
  std::ranges::copy(second, std::back_inserter(first));
  return first;
}

}  // namespace braid
