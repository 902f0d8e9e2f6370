#pragma once

#include <cstdint>

// The device code that runs a fused kernel on a GPU.
namespace braid::fused {

inline constexpr int kWarp = 32;
inline constexpr int kMaxLanes = 512;

// threadIdx.x is the lane. A team is one warp, with threadIdx.y numbering the block's teams, or
// else the whole block; only the latter uses __syncthreads.
struct GpuTeam {
  __device__ static int index() { return static_cast<int>(threadIdx.x); }
  __device__ static int size() { return static_cast<int>(blockDim.x); }
  template <class Number>
  __device__ static Number sum(Number value) {
    return reduce(value, [](Number a, Number b) { return a + b; });
  }
  __device__ static float max(float value) {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  __device__ static void sync() { size() == kWarp ? __syncwarp() : __syncthreads(); }

  // Every lane combines in an equivalent order, and so gets the same bits.
  template <class Number, class Combine>
  __device__ static Number reduce(Number value, Combine combine) {
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    }
    if (size() == kWarp) return value;

    __shared__ Number by_warp[kMaxLanes / kWarp];
    __syncthreads();  // the previous reduction may still be read
    if (index() % kWarp == 0) by_warp[index() / kWarp] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < size() / kWarp; ++warp) value = combine(value, by_warp[warp]);
    return value;
  }
};

template <class K, class L>
__global__ void __launch_bounds__(kMaxLanes) run_rows(const K kernel, const int64_t rows) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row < rows) kernel(L{}, row);
}

}  // namespace braid::fused
