// Islands in a checkpoint. Island 0's tensors have the usual names, island N's lie under
// islands/N/, and the outer optimizer's under outer/.
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "runtime/islands/islands.h"

namespace braid {
namespace {

constexpr const char* kCarryPrefix = "outer/carry/";
constexpr const char* kTokensName = "outer/tokens";

std::string prefix_of(int64_t island) { return island > 0 ? concat("islands/", island, '/') : ""; }

// Reads the saved islands' weights, singly or merged, into this rank's master weights.
struct SavedIslands {
  // Trained on since the last outer sync.
  int64_t tokens_of(int64_t island) const {
    const at::Tensor tokens = at::zeros({}, at::kLong);
    reader.read({ShardedTensor::whole(prefix_of(island) + kTokensName, tokens, /*writes=*/false)});
    return tokens.item<int64_t>();
  }

  void load_weights(int64_t island) const { reader.read(with_prefix(prefix_of(island), masters)); }

  // Returns the tokens that all islands have trained on since the last outer sync.
  int64_t load_mean_weights() const {
    std::vector<int64_t> tokens;
    int64_t total = 0;
    for (int64_t i = 0; i < count; ++i) total += tokens.emplace_back(tokens_of(i));
    if (total == 0) {  // they have just synced
      load_weights(0);
      return 0;
    }
    for (const ShardedTensor& master : masters) {
      master.values.zero_();
      for (int64_t i = 0; i < count; ++i) {
        add_stored(master, prefix_of(i) + master.name,
                   static_cast<double>(tokens[i]) / static_cast<double>(total));
      }
    }
    return total;
  }

  // For islands that cannot reuse the error feedback. Moving all their weights by its sum moves the
  // next mean by as much.
  void fold_carries_into_weights() const {
    for (const ShardedTensor& master : masters) {
      for (int64_t i = 0; i < count; ++i) {
        const std::string name = prefix_of(i) + kCarryPrefix + master.placement.name;
        if (index.tensors.contains(name)) add_stored(master, name, -1);
      }
    }
  }

  void add_stored(const ShardedTensor& target, const std::string& name, double factor) const {
    const ShardedTensor term{name, target.placement, target.held, at::zeros_like(target.values)};
    reader.read({term});
    target.values.add_(term.values, factor);
  }

  const TensorIndex& index;
  TensorReader& reader;
  int64_t count;
  ShardedTensors masters;
};

}  // namespace

ShardedTensors Islands::outer_shards(const char* prefix,
                                     at::Tensor OuterOptimizer::Part::* field) const {
  ShardedTensors tensors;
  for (const OuterOptimizer::Part& part : outer_->parts()) {
    if (!(part.*field).defined()) continue;
    const Placement& placement = part.parameter.placement();
    const Interval range = ddp_.layout().local_range(part.parameter, part.counted);
    tensors.push_back({prefix + placement.name, placement, range, part.*field, range});
  }
  return tensors;
}

ShardedTensors Islands::shared_shards() const {
  return joined(outer_shards("outer/weights/", &OuterOptimizer::Part::shared),
                outer_shards("outer/momentum/", &OuterOptimizer::Part::momentum));
}

ShardedTensors Islands::state_to_save() const {
  const int island = mesh_.bridge().rank();
  if (!is_local()) return island == 0 ? training_state(engine_) : ShardedTensors();
  ShardedTensors state =
      joined(training_state(engine_), outer_shards(kCarryPrefix, &OuterOptimizer::Part::carry));
  state.push_back(ShardedTensor::whole(kTokensName, outer_->tokens(), mesh_.island().rank() == 0));
  return island == 0 ? joined(state, shared_shards()) : with_prefix(prefix_of(island), state);
}

void Islands::restore(const TensorIndex& index, TensorReader& reader, int64_t saved_islands,
                      TrainingProgress& now, SavedOptimizer optimizer) {
  now.islands = saved_islands > 1 && config_.is_local_step(now.step + 1) ? config_.count : 1;
  merged_islands_ = saved_islands != now.islands ? saved_islands : 0;
  const SavedIslands saved{index, reader, saved_islands, model_state(engine_)};
  if (now.islands == 1) {
    if (merged_islands_ > 0) {
      saved.load_mean_weights();
    } else {
      saved.load_weights(0);
    }
    return load_optimizer_state(index, reader, engine_, optimizer);
  }
  const int island = mesh_.bridge().rank();
  outer_->reset();
  reader.read(shared_shards());
  load_optimizer_state(index, reader, engine_, optimizer, prefix_of(island % saved_islands));
  if (merged_islands_ > 0) {
    outer_->tokens().fill_(divide_up(saved.load_mean_weights(), now.islands));
    return saved.fold_carries_into_weights();
  }
  saved.load_weights(island);
  outer_->tokens().fill_(saved.tokens_of(island));
  if (!outer_->has_carries()) return saved.fold_carries_into_weights();
  const ShardedTensors carries = outer_shards(kCarryPrefix, &OuterOptimizer::Part::carry);
  read_or_zero(index, reader, with_prefix(prefix_of(island), carries));
}

}  // namespace braid
