#include "runtime/checkpoint/training_state.h"

namespace braid {

ShardedTensors training_state(const Engine& engine) {
  ShardedTensors state = joined(master_shards(engine.parameters(), engine.optimizer()),
                                optimizer_state_shards(engine.parameters(), engine.optimizer()));
  if (engine.fp8() != nullptr)
    state.push_back(amax_history_shard(*engine.fp8(), engine.optimizer().model().mesh()));
  return state;
}

void load_optimizer_state(const TensorIndex& index, TensorReader& reader, const Engine& engine,
                          const std::string& prefix) {
  reader.read(with_prefix(prefix, optimizer_state_shards(engine.parameters(), engine.optimizer())));
  if (engine.fp8() == nullptr) return;
  // A run in another precision has saved no history, and the first step then measures amax afresh.
  const ShardedTensor history =
      amax_history_shard(*engine.fp8(), engine.optimizer().model().mesh());
  read_or_zero(index, reader, with_prefix(prefix, {history}));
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
