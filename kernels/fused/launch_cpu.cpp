#include <algorithm>

#include "kernels/cpu/processor.h"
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

template <class K, class L>
BRAID_AVX2 void run_rows_avx2(K kernel, L lane, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) kernel(lane, row);
}

template <class K, class L>
BRAID_AVX512 void run_rows_avx512(K kernel, L lane, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) kernel(lane, row);
}

// These are bound by their exponentials, and not by memory. Their rows are Launch::width wide.
template <class K>
constexpr bool kTakesDoublePacks =
    std::disjunction_v<std::is_same<K, GeluForward>, std::is_same<K, GeluBackward>,
                       std::is_same<K, SwigluForward>, std::is_same<K, SwigluBackward>,
                       std::is_same<K, CrossEntropy>>;

// The packs' width sets the order of a row's sums, and so does not depend on the processor.
template <class K, class T, int Width>
void run_rows_fastest(const Launch& launch, const K& kernel, Lane<T, Width, SingleLaneTeam> lane,
                      int64_t begin, int64_t end) {
  if constexpr (Width == kWidePack && kTakesDoublePacks<K>) {
    if (launch.width % (int64_t{2} * Width) == 0)
      return run_rows_fastest(launch, kernel, Lane<T, 2 * Width, SingleLaneTeam>(), begin, end);
  }
  if constexpr (Width > kWidePack) {
    if (cpu::has_avx512()) return run_rows_avx512(kernel, lane, begin, end);
  }
  if constexpr (Width >= kWidePack) {
    if (cpu::has_avx2()) return run_rows_avx2(kernel, lane, begin, end);
  }
  run_rows(kernel, lane, begin, end);
}

}  // namespace

void launch_on_cpu(const Launch& launch) {
  const int64_t rows = divide_up(kElementsPerTask, launch.width * launch.depth);
  cpu::parallel_tasks(divide_up(launch.rows, rows), [&]() -> cpu::Worker {
    return [&](int64_t task) {
      dispatch<SingleLaneTeam>(launch, [&](const auto& kernel, auto lane) {
        run_rows_fastest(launch, kernel, lane, task * rows,
                         std::min((task + 1) * rows, launch.rows));
      });
    };
  });
}

}  // namespace braid::fused
