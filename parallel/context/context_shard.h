#pragma once

#include <span>

#include "parallel/batch.h"
#include "parallel/comm/topology.h"

namespace braid {

// The tokens of `whole` that a context rank holds, as a Zigzag says. They keep their positions and
// places, so that rotations and dropout are those of the whole samples.
Batch context_shard(const Batch& whole, Share context);

// A Batch's host_cu_seqlens, or nothing if it has none.
std::span<const int32_t> global_cu_seqlens(const Batch& batch);

}  // namespace braid
