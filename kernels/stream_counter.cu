#include <c10/cuda/CUDAException.h>
#include <cuda_runtime.h>

#include "kernels/count_one.cuh"
#include "kernels/stream_counter.h"
#include "utils/gpu.h"

namespace braid {
namespace {

class GpuStreamCounter final : public StreamCounter {
 public:
  GpuStreamCounter() {
    C10_CUDA_CHECK(cudaMalloc(&count_, sizeof *count_));
    C10_CUDA_CHECK(cudaMemsetAsync(count_, 0, sizeof *count_, stream()));
    C10_CUDA_CHECK(cudaHostAlloc(&on_host_, sizeof *on_host_, cudaHostAllocMapped));
    *on_host_ = 0;
  }
  GpuStreamCounter(const GpuStreamCounter&) = delete;
  GpuStreamCounter& operator=(const GpuStreamCounter&) = delete;
  ~GpuStreamCounter() override {
    cudaFree(count_);  // which waits for the increments
    cudaFreeHost(on_host_);
  }

  void advance() override {
    count_one<<<1, 1, 0, stream()>>>(count_, on_host_);
    C10_CUDA_CHECK(cudaGetLastError());
  }

  int64_t reached() const override { return *static_cast<volatile int64_t*>(on_host_); }

 private:
  static cudaStream_t stream() { return static_cast<cudaStream_t>(current_gpu_stream()); }

  int64_t* count_ = nullptr;
  int64_t* on_host_ = nullptr;
};

}  // namespace

std::unique_ptr<StreamCounter> gpu_stream_counter() { return std::make_unique<GpuStreamCounter>(); }

}  // namespace braid
