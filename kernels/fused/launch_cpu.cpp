#include <algorithm>

#include "kernels/cpu/tasks.h"
#include "kernels/fused/launch.h"
#include "utils/integers.h"

namespace braid::fused {
namespace {

// Under this, waking another thread costs more than it saves.
constexpr int64_t kElementsPerTask = 32768;

// The kernel is taken by value, so that the compiler knows that no store changes it.
template <class K, class L>
[[gnu::flatten]] void run_rows(K kernel, L lane, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) kernel(lane, row);
}

#ifdef __x86_64__
template <class K, class L>
[[gnu::flatten, gnu::target("avx2")]] void run_rows_avx2(K kernel, L lane, int64_t begin,
                                                         int64_t end) {
  for (int64_t row = begin; row < end; ++row) kernel(lane, row);
}
#endif

template <class K, class L>
void run_rows_fastest(const K& kernel, L lane, int64_t begin, int64_t end) {
#ifdef __x86_64__
  if constexpr (L::kWidth == kWidePack) {
    if (__builtin_cpu_supports("avx2")) return run_rows_avx2(kernel, lane, begin, end);
  }
#endif
  run_rows(kernel, lane, begin, end);
}

}  // namespace

void launch_on_cpu(const Launch& launch) {
  const int64_t rows = divide_up(kElementsPerTask, launch.width * launch.depth);
  cpu::parallel_tasks(divide_up(launch.rows, rows), [&]() -> cpu::Worker {
    return [&](int64_t task) {
      dispatch<SingleLaneTeam>(launch, [&](const auto& kernel, auto lane) {
        run_rows_fastest(kernel, lane, task * rows, std::min((task + 1) * rows, launch.rows));
      });
    };
  });
}

}  // namespace braid::fused
