#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <mma.h>

#include <stdexcept>

#include "utils/gpu.h"
#include "utils/integers.h"

namespace braid {

__device__ inline void* dynamic_shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return bytes;
}

}  // namespace braid

#include "kernels/gemm/grouped_wgrad.cuh"

namespace braid {

void launch_grouped_wgrad(const GroupedWgradArgs& args) {
  cudaFuncSetAttribute(wgrad::grouped_wgrad, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       wgrad::kSharedBytes);
  const dim3 grid(divide_up(args.right_width, wgrad::kTile),
                  divide_up(args.left_width, wgrad::kTile), args.groups);
  const auto stream = static_cast<cudaStream_t>(current_gpu_stream());
  wgrad::grouped_wgrad<<<grid, wgrad::kThreads, wgrad::kSharedBytes, stream>>>(args);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(
        concat("the grouped wgrad did not launch: ", cudaGetErrorString(error)));
  }
}

}  // namespace braid
