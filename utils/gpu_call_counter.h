#pragma once

#include <cstdint>
#include <memory>
#include <thread>

namespace braid {

struct GpuCalls {
  int64_t launches = 0;  // of kernels, copies, memsets and graphs
  int64_t host_waits = 0;
};

// Counts the constructing thread's calls of the CUDA driver while it lives, through CUPTI. That
// slows each call. Needs a GPU.
class GpuCallCounter {
 public:
  GpuCallCounter();

  // False if a profiler, such as Nsight, holds CUPTI.
  bool is_counting() const { return subscription_ != nullptr; }

  const GpuCalls& calls() const { return state_->calls; }

 private:
  struct State {
    std::thread::id thread = std::this_thread::get_id();
    GpuCalls calls;
  };

  std::unique_ptr<State> state_ = std::make_unique<State>();
  std::shared_ptr<void> subscription_;
};

}  // namespace braid
