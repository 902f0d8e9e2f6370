#pragma once

#include <cstdint>
#include <functional>

namespace braid::cpu {

// Runs tasks 0 to count - 1 on LibTorch's threads, each on whichever is free, and starts them in
// order. `begin` is called once on each of those threads, and gives the function that runs its
// tasks. Subnormal results are flushed meanwhile.
using Worker = std::function<void(int64_t task)>;
void parallel_tasks(int64_t count, const std::function<Worker()>& begin);

}  // namespace braid::cpu
