#pragma once

#include "parallel/comm/topology.h"

namespace braid {

// What is sharded over the data ranks. With none, this is plain DDP.
enum class Sharding : uint8_t {
  none,
  optimizer,  // ZeRO-1: each rank updates, and keeps state for, its shard of every bucket
  weights,    // FSDP (ZeRO-3): weights and gradients are sharded too
};

// From the optimizer's two config keys.
inline Sharding sharding_of(bool distributed, bool shard_weights) {
  if (shard_weights) return Sharding::weights;
  return distributed ? Sharding::optimizer : Sharding::none;
}

// A data group of one shards nothing.
inline Sharding sharding_among(const Topology& topology, Sharding asked) {
  return topology.data_group_size() > 1 ? asked : Sharding::none;
}

// With three ranks or more, each tensor rank's data group may sum in a different order.
inline bool copies_may_drift(const Topology& topology) {
  return topology.tensor > 1 && topology.data_group_size() > 2;
}

}  // namespace braid
