#pragma once

#include <optional>
#include <set>
#include <thread>

#include "tests/simulated_gpu/device/executor.h"

namespace simulated_gpu {

struct Capture {
  unsigned long long id;
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Task> tasks;
  std::set<cudaStream_t> members;
  std::set<cudaStream_t> unjoined;  // with work that the origin has not waited for
  bool is_invalidated = false;
};

}  // namespace simulated_gpu

// NOLINTBEGIN(readability-identifier-naming): what CUDA's handles point to
struct CUstream_st {
  int device;
  bool is_blocking = false;  // it would wait for the default stream, and that for it
  std::optional<size_t> queue;
  simulated_gpu::Clock clock;
  std::shared_ptr<simulated_gpu::Capture> capture;
};

struct CUevent_st {
  int device;
  bool keeps_time;
  cudaStream_t stream = nullptr;  // null until it is recorded
  simulated_gpu::Clock clock;
  std::shared_ptr<simulated_gpu::Capture> capture;
};
// NOLINTEND(readability-identifier-naming)

namespace simulated_gpu {

// What the runtime keeps for each thread.
struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};
ThreadState& this_thread();

// Reports a violation that CUDA answers with `error`, and returns that.
cudaError_t refuse(cudaError_t error, const std::string& what);

// Tells CUPTI's subscriber, if there is one.
void report_driver_call(const char* function);

// The order of streams, and stream capture. The rules of the second are from the CUDA Programming
// Guide's "Prohibited and Unhandled Operations", and from cudaThreadExchangeStreamCaptureMode.
class Streams {
 public:
  cudaStream_t create(bool is_blocking);

  // The current GPU's default stream for a null one. Any use of a GPU makes its context.
  cudaStream_t resolve(cudaStream_t stream);
  bool has_context(int device);

  cudaError_t enqueue(Task task);
  cudaError_t launch_graph(const Executor::Tasks& graph, cudaStream_t stream);

  cudaError_t record(cudaEvent_t event, cudaStream_t stream);
  cudaError_t wait_for_event(cudaStream_t stream, cudaEvent_t event);

  // For the host's waits and queries: the point that `call` asks about, unless a capture forbids.
  cudaError_t clock_of(cudaStream_t stream, const char* call, Clock& clock);
  cudaError_t clock_of(cudaEvent_t event, const char* call, Clock& clock);
  cudaError_t synchronize_device(const char* call);

  // For the calls that CUDA holds to be "potentially unsafe" during a capture.
  cudaError_t check_unsafe(const char* call);

  cudaError_t begin_capture(cudaStream_t stream, cudaStreamCaptureMode mode);
  cudaError_t end_capture(cudaStream_t stream, std::vector<Task>& tasks);
  std::shared_ptr<Capture> capture_of(cudaStream_t stream);
  bool is_capturing(cudaStream_t stream) { return capture_of(stream) != nullptr; }
  bool is_any_capturing();
  cudaError_t invalidate_capture(cudaStream_t stream, const std::string& illegal_call);

 private:
  cudaError_t check_launch(const Task& task);
  void submit(cudaStream_t stream, Executor::Tasks tasks, bool is_replay);

  std::recursive_mutex mutex_;
  std::deque<CUstream_st> all_;
  std::map<int, cudaStream_t> defaults_;
  std::set<std::shared_ptr<Capture>> captures_;
  unsigned long long captures_begun_ = 0;
};

Streams& streams();

}  // namespace simulated_gpu
