#pragma once

#include <cstdint>
#include <string>

// CUDA device queries and set-up. A build without CUDA has no GPUs, and there every function that
// needs one throws.
namespace braid {

struct GpuProperties {
  std::string name;
  int major_version = 0;  // these two are the compute capability
  int minor_version = 0;
  std::string uuid;  // as nvidia-smi and NVML spell it
  int64_t memory_bytes = 0;

  bool has_fp8() const { return major_version * 10 + minor_version >= 89; }
};

// Of the libraries that are loaded, as in "13.0".
struct GpuVersions {
  std::string driver;  // the newest CUDA that it supports
  std::string runtime;
  std::string cublas;
  std::string cudnn;
  std::string nccl;
};

bool built_with_cuda();
int gpu_count();

// Makes GPU `index` the calling thread's device. Call it before any tensor is made there.
void select_gpu(int index);

GpuProperties gpu_properties(int index);
GpuVersions gpu_versions();

// Cheap enough for each call of a kernel: 90 for sm90, and 91900 for cuDNN 9.19.0.
int gpu_capability(int index);
int gpu_multiprocessors(int index);
int64_t cudnn_version();

// Call after a library's failure, or the next launch reports that error as its own.
void clear_gpu_error();

// As torch.cuda.max_memory_allocated and reset_peak_memory_stats. For the reset, as for
// gpu_properties(), -1 is the calling thread's GPU.
int64_t gpu_peak_bytes(int index);
void reset_gpu_peak_bytes(int index);

// The cudaStream_t on which LibTorch queues this thread's work.
void* current_gpu_stream();

}  // namespace braid
