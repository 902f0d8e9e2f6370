#pragma once

#include <cstdint>
#include <string>

// What Braid asks of the CUDA runtime outside its kernels. A build without CUDA has no GPUs, and
// there every function that needs one throws.
namespace braid {

struct GpuProperties {
  std::string name;
  int major_version = 0;  // of the compute capability
  std::string uuid;       // as nvidia-smi and NVML spell it
  int64_t memory_bytes = 0;
};

bool built_with_cuda();
int gpu_count();

// Makes GPU `index` the calling thread's device.
void select_gpu(int index);

GpuProperties gpu_properties(int index);

// The most bytes that tensors have occupied at once.
int64_t gpu_peak_bytes(int index);

// The cudaStream_t on which LibTorch queues this thread's work.
void* current_gpu_stream();

}  // namespace braid
