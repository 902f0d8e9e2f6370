#include "runtime/checkpoint/training_state.h"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

namespace braid {
namespace {

constexpr const char* kCarryPrefix = "outer/carry/";
constexpr const char* kTokensName = "outer/tokens";

const Mesh& mesh_of(Engine& engine) { return engine.optimizer().model().mesh(); }

void append(ShardedTensors& tensors, ShardedTensors more) {
  std::ranges::move(more, std::back_inserter(tensors));
}

std::string name_in_island(const std::string& name, int64_t island) {
  return island > 0 ? concat("islands/", island, '/', name) : name;
}

ShardedTensors in_island(ShardedTensors tensors, int64_t island) {
  for (ShardedTensor& tensor : tensors) tensor.name = name_in_island(tensor.name, island);
  return tensors;
}

ShardedTensors held_outer_parts(Engine& engine, const char* prefix,
                                at::Tensor OuterOptimizer::Part::* field) {
  ShardedTensors tensors;
  for (const OuterOptimizer::Part& part : engine.outer()->parts()) {
    if (!(part.*field).defined()) continue;
    const Placement& placement = part.parameter.placement();
    const Interval range =
        engine.optimizer().model().layout().local_range(part.parameter, part.counted);
    tensors.push_back({prefix + placement.name, placement, range, part.*field, range});
  }
  return tensors;
}

// The same in all islands.
ShardedTensors held_shared_state(Engine& engine) {
  ShardedTensors state = held_outer_parts(engine, "outer/weights/", &OuterOptimizer::Part::shared);
  append(state, held_outer_parts(engine, "outer/momentum/", &OuterOptimizer::Part::momentum));
  return state;
}

ShardedTensors held_carries(Engine& engine) {
  return held_outer_parts(engine, kCarryPrefix, &OuterOptimizer::Part::carry);
}

ShardedTensor held_tokens(Engine& engine) {
  return ShardedTensor::whole(kTokensName, engine.outer()->tokens(),
                              /*writes=*/mesh_of(engine).island().rank() == 0);
}

class StateRestorer {
 public:
  StateRestorer(const TensorIndex& index, TensorReader& reader, Engine& engine, int64_t saved)
      : index_(index),
        reader_(reader),
        engine_(engine),
        saved_(saved),
        masters_(master_shards(engine.parameters(), engine.optimizer())) {}

  void take_weights_of(int64_t island) { reader_.read(in_island(masters_, island)); }

  void take_moments_of(int64_t island) {
    reader_.read(
        in_island(optimizer_state_shards(engine_.parameters(), engine_.optimizer()), island));
    if (engine_.fp8() == nullptr) return;
    // Without it, as after a run in another precision, the first step measures again.
    read_those_stored(in_island({amax_history_shard(*engine_.fp8(), mesh_of(engine_))}, island));
  }

  // Returns the tokens that it is of.
  int64_t take_mean_weights() {
    std::vector<int64_t> tokens;
    int64_t total = 0;
    for (int64_t i = 0; i < saved_; ++i) total += tokens.emplace_back(tokens_of(i));
    if (total == 0) {  // they have just met
      take_weights_of(0);
      return 0;
    }
    for (const ShardedTensor& master : masters_) {
      master.values.zero_();
      for (int64_t i = 0; i < saved_; ++i) {
        add_stored(master, name_in_island(master.name, i),
                   static_cast<double>(tokens[i]) / static_cast<double>(total));
      }
    }
    return total;
  }

  // For islands that cannot take up the carries. If all their weights move by the carries' sum, so
  // does the next mean.
  void fold_carries_into_weights() {
    for (const ShardedTensor& master : masters_) {
      for (int64_t i = 0; i < saved_; ++i) {
        const std::string name = name_in_island(kCarryPrefix + master.placement.name, i);
        if (index_.tensors.contains(name)) add_stored(master, name, -1);
      }
    }
  }

  // The others are zeroed.
  void read_those_stored(const ShardedTensors& tensors) {
    ShardedTensors stored;
    for (const ShardedTensor& tensor : tensors) {
      tensor.values.zero_();
      if (index_.tensors.contains(tensor.name)) stored.push_back(tensor);
    }
    reader_.read(stored);
  }

  int64_t tokens_of(int64_t island) {
    const at::Tensor tokens = at::zeros({}, at::kLong);
    reader_.read(in_island({ShardedTensor::whole(kTokensName, tokens, /*writes=*/false)}, island));
    return tokens.item<int64_t>();
  }

 private:
  void add_stored(const ShardedTensor& target, const std::string& name, double factor) {
    const ShardedTensor term{name, target.placement, target.held, at::zeros_like(target.values)};
    reader_.read({term});
    target.values.add_(term.values, factor);
  }

  const TensorIndex& index_;
  TensorReader& reader_;
  Engine& engine_;
  int64_t saved_;
  ShardedTensors masters_;
};

}  // namespace

ShardedTensors state_to_save(Engine& engine) {
  const Mesh& mesh = mesh_of(engine);
  const int island = mesh.bridge().rank();
  ShardedTensors state = master_shards(engine.parameters(), engine.optimizer());
  append(state, optimizer_state_shards(engine.parameters(), engine.optimizer()));
  if (engine.fp8() != nullptr) state.push_back(amax_history_shard(*engine.fp8(), mesh));
  if (!engine.optimizer().model().takes_local_steps())
    return island == 0 ? state : ShardedTensors();
  append(state, held_carries(engine));
  state.push_back(held_tokens(engine));
  if (island == 0) append(state, held_shared_state(engine));
  return in_island(std::move(state), island);
}

void restore_state(const TensorIndex& index, TensorReader& reader, Engine& engine,
                   IslandCounts islands) {
  StateRestorer restorer(index, reader, engine, islands.saved);
  if (islands.wanted == 1) {
    if (islands.saved > 1) restorer.take_mean_weights();
    if (islands.saved <= 1) restorer.take_weights_of(0);
    return restorer.take_moments_of(0);
  }
  const int island = mesh_of(engine).bridge().rank();
  OuterOptimizer& outer = *engine.outer();
  outer.reset();
  reader.read(held_shared_state(engine));
  restorer.take_moments_of(island % islands.saved);
  if (islands.wanted == islands.saved) {
    restorer.take_weights_of(island);
    outer.tokens().fill_(restorer.tokens_of(island));
  } else {
    outer.tokens().fill_(divide_up(restorer.take_mean_weights(), islands.wanted));
  }
  if (islands.wanted != islands.saved || !outer.has_carries())
    return restorer.fold_carries_into_weights();
  restorer.read_those_stored(in_island(held_carries(engine), island));
}

}  // namespace braid
