#pragma once

#include <span>

#include "parallel/batch.h"
#include "parallel/comm/topology.h"

namespace braid {

// This context-parallel rank's Zigzag slice of a batch, as Megatron's get_batch_on_this_cp_rank.
// Tokens keep their positions, so RoPE and dropout are those of the whole samples.
Batch context_shard(const Batch& whole, Share context);

// The batch's host_cu_seqlens; empty if undefined.
std::span<const int32_t> global_cu_seqlens(const Batch& batch);

}  // namespace braid
