#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>

#include "utils/gpu.h"

namespace braid {

bool built_with_cuda() { return true; }

int gpu_count() { return c10::cuda::device_count(); }

void select_gpu(int index) {
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  at::globalContext().lazyInitDevice(at::kCUDA);
  // Or cuBLAS may add a product's partial sums in bfloat16, and does so for some layouts' shapes
  // only.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
}

GpuProperties gpu_properties(int index) {
  const cudaDeviceProp* found = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index));
  return {found->name, found->major};
}

int64_t gpu_peak_bytes(int index) {
  const auto all_pools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::cuda::CUDACachingAllocator::getDeviceStats(static_cast<c10::DeviceIndex>(index))
      .allocated_bytes[all_pools]
      .peak;
}

void* current_gpu_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

}  // namespace braid
