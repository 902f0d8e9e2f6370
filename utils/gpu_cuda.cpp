#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <cublasLt.h>
#include <cudnn.h>
#include <torch/csrc/cuda/nccl.h>

#include <iomanip>
#include <sstream>

#include "utils/gpu.h"
#include "utils/gpu_driver.h"
#include "utils/text.h"

namespace braid {
namespace {

std::string uuid_text(const cudaUUID_t& uuid) {
  std::ostringstream text;
  text << "GPU" << std::hex << std::setfill('0');
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text << '-';
    text << std::setw(2) << int{static_cast<unsigned char>(uuid.bytes[i])};
  }
  return text.str();
}

std::string cuda_version(cudaError_t (*ask)(int*)) {
  int number = 0;
  C10_CUDA_CHECK(ask(&number));
  return concat(number / 1000, '.', number % 1000 / 10);
}

std::string three_parts(uint64_t number, uint64_t base) {
  return concat(number / base / base, '.', number / base % base, '.', number % base);
}

// Without expandable segments, a model that fits one step may not fit the next: a graph capture
// cannot free cached blocks, which fragment. The user's PYTORCH_ALLOC_CONF takes precedence.
void use_expandable_segments(int index) {
  const std::string given = c10::CachingAllocator::getAllocatorSettings();
  if (given.find("expandable_segments") != std::string::npos || !gpu_supports_vmm(index)) return;
  c10::CachingAllocator::setAllocatorSettings(
      concat(given, given.empty() ? "" : ",", "expandable_segments:True"));
}

}  // namespace

bool built_with_cuda() { return true; }

int gpu_count() { return c10::cuda::device_count(); }

void select_gpu(int index) {
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  use_expandable_segments(index);
  at::globalContext().lazyInitDevice(at::kCUDA);
  // Otherwise cuBLAS may reduce split-K sums in bfloat16, and only for some layouts' shapes.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
}

GpuProperties gpu_properties(int index) {
  const cudaDeviceProp* found = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index));
  return {found->name, found->major, found->minor, uuid_text(found->uuid),
          static_cast<int64_t>(found->totalGlobalMem)};
}

GpuVersions gpu_versions() {
  return {cuda_version(cudaDriverGetVersion), cuda_version(cudaRuntimeGetVersion),
          three_parts(cublasLtGetVersion(), 100), three_parts(cudnnGetVersion(), 100),
          three_parts(torch::cuda::nccl::version(), 1 << 16)};
}

int gpu_capability(int index) {
  const cudaDeviceProp* found = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index));
  return 10 * found->major + found->minor;
}

int gpu_multiprocessors(int index) {
  return at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index))->multiProcessorCount;
}

int64_t cudnn_version() { return static_cast<int64_t>(cudnnGetVersion()); }

void clear_gpu_error() { cudaGetLastError(); }

int64_t gpu_peak_bytes(int index) {
  const auto all_pools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::cuda::CUDACachingAllocator::getDeviceStats(static_cast<c10::DeviceIndex>(index))
      .allocated_bytes[all_pools]
      .peak;
}

void reset_gpu_peak_bytes(int index) {
  c10::cuda::CUDACachingAllocator::resetPeakStats(index < 0 ? c10::cuda::current_device()
                                                            : static_cast<c10::DeviceIndex>(index));
}

void* current_gpu_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

}  // namespace braid
