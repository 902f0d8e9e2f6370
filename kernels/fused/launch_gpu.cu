#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/fused/launch.h"
#include "utils/gpu.h"
#include "utils/integers.h"

namespace braid::fused {
namespace {

constexpr int kWarp = 32;
constexpr int kMostLanes = 512;
constexpr int kWarpTeamsPerBlock = 4;
constexpr int kPacksPerLane = 4;

// threadIdx.x counts the lanes. A team is one warp, with threadIdx.y counting the block's teams, or
// else the whole block; only then does it use barriers.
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

  // Every lane combines in an equivalent order, and so gets the same bits.
  template <class Number, class Combine>
  __device__ static Number reduce(Number value, Combine combine) {
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    }
    if (size() == kWarp) return value;

    __shared__ Number by_warp[kMostLanes / kWarp];
    __syncthreads();  // the previous reduction may still be read
    if (index() % kWarp == 0) by_warp[index() / kWarp] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < size() / kWarp; ++warp) value = combine(value, by_warp[warp]);
    return value;
  }
};

template <class K, class L>
__global__ void __launch_bounds__(kMostLanes) run_rows(const K kernel, const int64_t rows) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row < rows) kernel(L{}, row);
}

template <class K, class L>
void queue(const Launch& launch, const K& kernel) {
  // A lane that walks down a strip has enough to do with one pack.
  const int64_t packs_per_lane = launch.depth > 1 ? 1 : kPacksPerLane;
  const int64_t wanted = divide_up(launch.width, L::kWidth * packs_per_lane);
  const auto lanes = static_cast<unsigned>(std::min<int64_t>(round_up(wanted, kWarp), kMostLanes));
  const dim3 block(lanes, lanes == kWarp ? kWarpTeamsPerBlock : 1);
  const auto blocks = static_cast<unsigned>(divide_up(launch.rows, block.y));
  const auto stream = static_cast<cudaStream_t>(current_gpu_stream());
  run_rows<K, L><<<blocks, block, 0, stream>>>(kernel, launch.rows);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(concat("a fused kernel did not launch: ", cudaGetErrorString(error)));
  }
}

}  // namespace

void launch_on_gpu(const Launch& launch) {
  dispatch<GpuTeam>(launch,
                    [&]<class K, class L>(const K& kernel, L) { queue<K, L>(launch, kernel); });
}

}  // namespace braid::fused
