#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/fused/launch.h"
#include "kernels/fused/run_rows.cuh"
#include "utils/gpu.h"
#include "utils/integers.h"

namespace braid::fused {
namespace {

constexpr int kWarpTeamsPerBlock = 4;
constexpr int kPacksPerLane = 4;

template <class K, class L>
void queue(const Launch& launch, const K& kernel) {
  // A lane that loops over a strip's rows has enough work with one pack per row.
  const int64_t packs_per_lane = launch.depth > 1 ? 1 : kPacksPerLane;
  const int64_t wanted = divide_up(launch.width, L::kWidth * packs_per_lane);
  const auto lanes = static_cast<unsigned>(std::min<int64_t>(round_up(wanted, kWarp), kMaxLanes));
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
