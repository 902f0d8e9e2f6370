#include "kernels/cpu/tasks.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <atomic>

#include "kernels/cpu/subnormals.h"

namespace braid::cpu {

void parallel_tasks(int64_t count, const std::function<Worker()>& begin) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, std::min<int64_t>(count, at::get_num_threads()), 1, [&](int64_t, int64_t) {
    [[maybe_unused]] const FlushSubnormals flush;
    const Worker work = begin();
    for (int64_t task = next++; task < count; task = next++) work(task);
  });
}

int thread_count() { return at::get_num_threads(); }

Scratch::Scratch(int64_t floats)
    : data_(static_cast<float*>(c10::alloc_cpu(floats * sizeof(float))), c10::free_cpu) {}

}  // namespace braid::cpu
