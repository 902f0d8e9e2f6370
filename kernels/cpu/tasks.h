#pragma once

#include <cstdint>
#include <functional>

namespace braid::cpu {

// A parallel for with dynamic scheduling, on LibTorch's threads: tasks 0 to count - 1 start in
// order. Each thread calls `begin` once, for its Worker. Subnormals are flushed to zero meanwhile.
using Worker = std::function<void(int64_t task)>;
void parallel_tasks(int64_t count, const std::function<Worker()>& begin);

}  // namespace braid::cpu
