#pragma once

#include <functional>

#include "tests/simulated_gpu/compute/grid.h"

namespace simulated_gpu {

// Runs `body` once for each thread of one block. Each warp goes as far as it can before the next
// has a turn, the last one first, so that a missing __syncthreads gives wrong numbers. For the
// device's thread alone.
void run_block(uint3 block, dim3 block_size, const std::function<void()>& body);

std::span<const std::byte> fibre_stacks() noexcept;

}  // namespace simulated_gpu
