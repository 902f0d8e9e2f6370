#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <ATen/cuda/CUDAGraph.h>

#include "utils/gpu.h"
#include "utils/graph_recorder.h"

namespace braid {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

template <class Handle>
using Held = std::shared_ptr<std::remove_pointer_t<Handle>>;

// LibTorch's pool hands a stream to several users, whose work would be captured with ours. This one
// is never destroyed, since the allocator may wait on it for as long as a tensor made on it lives.
cudaStream_t private_stream() {
  cudaStream_t stream = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::function<void()> instantiate(cudaGraph_t graph) {
  size_t nodes = 0;
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
  if (nodes == 0) return nullptr;
  cudaGraphExec_t ready = nullptr;
  C10_CUDA_CHECK(cudaGraphInstantiate(&ready, graph, 0));
  const Held<cudaGraphExec_t> held(ready, cudaGraphExecDestroy);
  // Otherwise the first launch allocates the graph's memory, too late to fall back to eager mode.
  C10_CUDA_CHECK(cudaGraphUpload(ready, static_cast<cudaStream_t>(current_gpu_stream())));
  return [held] {
    C10_CUDA_CHECK(cudaGraphLaunch(held.get(), static_cast<cudaStream_t>(current_gpu_stream())));
  };
}

// Without this, newer LibTorch allocators would query events and free memory during a capture.
void mark_capture(auto& caching, c10::DeviceIndex device, bool begins) {
  if constexpr (requires { caching.markCaptureBegin(device); })
    begins ? caching.markCaptureBegin(device) : caching.markCaptureEnd(device);
}

// at::cuda::CUDAGraph would also capture the RNG's state, at the cost of two kernels before each
// launch, and warn of each empty graph.
class CudaGraphRecorder final : public GraphRecorder {
 public:
  CudaGraphRecorder() = default;
  CudaGraphRecorder(const CudaGraphRecorder&) = delete;
  CudaGraphRecorder& operator=(const CudaGraphRecorder&) = delete;
  ~CudaGraphRecorder() override { release_pool(); }

  void begin() override {
    if (pool_uses_ == 0) {
      allocator::emptyCache();  // the graph's pool cannot use earlier steps' cached blocks
      pool_ = at::cuda::graph_pool_handle();
    }
    on_stream_.emplace(c10::cuda::getStreamFromExternal(stream_, device_));
    allocator::beginAllocateToPool(device_, pool_,
                                   [own = stream_](cudaStream_t its) { return its == own; });
    ++pool_uses_;
    mark_capture(*allocator::get(), device_, true);
    // Thread-local mode, since other threads keep saving checkpoints and polling NCCL.
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
  }

  std::function<void()> end() override {
    const auto [status, graph] = end_capture();
    C10_CUDA_CHECK(status);
    return instantiate(graph.get());
  }

  void abandon() noexcept override {
    if (on_stream_) end_capture();
    cudaGetLastError();
  }

  void forget() override {
    // Before it unmaps an expandable segment, the allocator syncs only the capture's stream.
    c10::cuda::getCurrentCUDAStream().synchronize();
    release_pool();
    allocator::emptyCache();
  }

 private:
  std::pair<cudaError_t, Held<cudaGraph_t>> end_capture() {
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_, &graph);
    mark_capture(*allocator::get(), device_, false);
    allocator::endAllocateToPool(device_, pool_);
    on_stream_.reset();
    return {status, graph != nullptr ? Held<cudaGraph_t>(graph, cudaGraphDestroy) : nullptr};
  }

  void release_pool() {
    for (; pool_uses_ > 0; --pool_uses_) allocator::releasePool(device_, pool_);
  }

  c10::DeviceIndex device_ = c10::cuda::current_device();
  cudaStream_t stream_ = private_stream();
  std::optional<c10::cuda::CUDAStreamGuard> on_stream_;
  c10::cuda::MempoolId_t pool_;
  int64_t pool_uses_ = 0;
};

}  // namespace

std::unique_ptr<GraphRecorder> cuda_graph_recorder() {
  return std::make_unique<CudaGraphRecorder>();
}

}  // namespace braid
