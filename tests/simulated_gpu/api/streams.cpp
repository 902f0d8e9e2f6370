// Streams, events and graphs.
#include "tests/simulated_gpu/device/streams.h"

#include <algorithm>

#include "tests/simulated_gpu/device/report.h"
#include "tests/simulated_gpu/device/settings.h"

// NOLINTBEGIN(readability-identifier-naming)
struct CUgraph_st {
  simulated_gpu::Executor::Tasks tasks;
};
struct CUgraphExec_st : CUgraph_st {};

namespace simulated_gpu {
namespace {

cudaError_t synchronize(auto* stream_or_event, const char* call) {
  Clock clock;
  const cudaError_t error = streams().clock_of(stream_or_event, call, clock);
  report_driver_call(call);
  if (error == cudaSuccess) executor().wait_for(clock);
  return error;
}

cudaError_t query(auto* stream_or_event, const char* call) {
  Clock clock;
  const cudaError_t error = streams().clock_of(stream_or_event, call, clock);
  return error != cudaSuccess || executor().has_reached(clock) ? error : cudaErrorNotReady;
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceSynchronize() { return streams().synchronize_device(__func__); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return synchronize(stream, __func__); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return synchronize(event, __func__); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return query(stream, __func__); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return query(event, __func__); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -5, cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return *stream = streams().create((flags & cudaStreamNonBlocking) == 0), cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event =
      new CUevent_st{streams().resolve(nullptr)->device, (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return streams().record(event, stream);
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != 0) fail("external events are not simulated");
  return streams().record(event, stream);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return streams().wait_for_event(stream, event);
}

// The errors are those that the Runtime API lists for this call.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (CUevent_st* event : {start, end}) {
    if (event->stream == nullptr || !event->keeps_time || event->capture)
      return refuse(cudaErrorInvalidResourceHandle, "the time of an event that has none");
    if (!executor().has_reached(event->clock))
      return refuse(cudaErrorNotReady, "the time of an event that is not reached");
  }
  *milliseconds = static_cast<float>(end->clock.milliseconds - start->clock.milliseconds);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, this_thread().capture_mode), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return streams().begin_capture(stream, mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto tasks = std::make_shared<std::vector<Task>>();
  const cudaError_t error = streams().end_capture(stream, *tasks);
  *graph = error == cudaSuccess ? new CUgraph_st{tasks} : nullptr;
  return error;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
  const std::shared_ptr<Capture> capture = streams().capture_of(stream);
  *status = cudaStreamCaptureStatusNone;
  if (!capture) return cudaSuccess;
  *status =
      capture->is_invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (id != nullptr) *id = capture->id;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, size_t* count) {
  return *count = std::ranges::count(*graph->tasks, false, &Task::is_bookkeeping), cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  if (is_broken("graph")) return this_thread().last_error = cudaErrorMemoryAllocation;
  return *ready = new CUgraphExec_st{*graph}, cudaSuccess;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(ready, graph, flags);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*graph*/, cudaStream_t /*stream*/) {
  return cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return streams().launch_graph(graph->tasks, stream);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, cudaSuccess; }
}

}  // namespace simulated_gpu
// NOLINTEND(readability-identifier-naming)
