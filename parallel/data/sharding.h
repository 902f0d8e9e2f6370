#pragma once

#include "parallel/comm/topology.h"

namespace braid {

// What the data ranks share out. Each level includes the one before.
enum class Sharding : uint8_t {
  none,
  optimizer,  // each rank updates, and keeps state for, only its shard of every bucket
  weights,    // and its flat weights and gradients are only those shards too
};

// As the optimizer's two keys ask.
inline Sharding sharding_of(bool distributed, bool shard_weights) {
  if (shard_weights) return Sharding::weights;
  return distributed ? Sharding::optimizer : Sharding::none;
}

// What comes of that where there may be nobody to share with.
inline Sharding sharding_among(const Topology& topology, Sharding asked) {
  return topology.data_group_size() > 1 ? asked : Sharding::none;
}

// Three terms or more can be summed in another order in each tensor rank's data group.
inline bool copies_may_drift(const Topology& topology) {
  return topology.tensor > 1 && topology.data_group_size() > 2;
}

}  // namespace braid
