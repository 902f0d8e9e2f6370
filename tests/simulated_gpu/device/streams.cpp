#include "tests/simulated_gpu/device/streams.h"

#include <algorithm>
#include <utility>

#include "tests/simulated_gpu/device/report.h"

namespace simulated_gpu {
namespace {

cudaError_t invalidate(Capture& capture, cudaError_t error, const std::string& what) {
  capture.is_invalidated = true;
  return refuse(error, what + " is illegal during a capture");
}

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

cudaError_t refuse(cudaError_t error, const std::string& what) {
  report_violation(what);
  return this_thread().last_error = error;
}

cudaStream_t Streams::create(bool is_blocking) {
  const std::scoped_lock lock(mutex_);
  return &all_.emplace_back(CUstream_st{resolve(nullptr)->device, is_blocking});
}

cudaStream_t Streams::resolve(cudaStream_t stream) {
  if (stream != nullptr && stream != cudaStreamLegacy) return stream;
  const std::scoped_lock lock(mutex_);
  const int device = this_thread().device;
  if (!defaults_.contains(device)) {
    trace(text("a context on GPU ", device));
    defaults_[device] = &all_.emplace_back(CUstream_st{device});
  }
  return defaults_[device];
}

bool Streams::has_context(int device) {
  const std::scoped_lock lock(mutex_);
  return defaults_.contains(device);
}

cudaError_t Streams::check_launch(const Task& task) {
  if (task.stream->device != this_thread().device)
    return refuse(cudaErrorInvalidResourceHandle, task.name + " is put on another GPU's stream");
  if (task.is_captured && task.stream->capture->is_invalidated)
    return this_thread().last_error = cudaErrorStreamCaptureInvalidated;
  for (const std::shared_ptr<Capture>& capture : captures_) {
    if (capture->origin->is_blocking && task.stream == resolve(nullptr))
      return invalidate(*capture, cudaErrorStreamCaptureImplicit, "work on the default stream");
    // CUDA would run it at once, and leave it out of the replays.
    if (!task.is_captured && capture->thread == std::this_thread::get_id())
      fail(task.name, " escapes this thread's capture, on another stream");
  }
  if (task.stream->is_blocking && !task.is_captured) fail("blocking streams are not simulated");
  if (task.is_captured && task.poll) fail("a capture of ", task.name, " is not simulated");
  return cudaSuccess;
}

cudaError_t Streams::enqueue(Task task) {
  std::unique_lock lock(mutex_);
  CUstream_st& stream = *task.stream;
  const bool is_launch = !task.is_bookkeeping;
  if (is_launch) {
    if (const cudaError_t error = check_launch(task); error != cudaSuccess) return error;
    if (!task.follows_dry_run) report_driver_call("cuLaunchKernel");
    if (DryRun::active() != nullptr) {
      ++DryRun::active()->launches;
      return cudaSuccess;
    }
    trace(task.name);
  }
  if (stream.capture) {
    if (&stream != stream.capture->origin) stream.capture->unjoined.insert(&stream);
    stream.capture->tasks.push_back(std::move(task));
    return cudaSuccess;
  }
  const auto alone = std::make_shared<std::vector<Task>>();
  alone->push_back(std::move(task));
  submit(&stream, alone, /*is_replay=*/false);
  const size_t queue = stream.queue.value_or(0);
  lock.unlock();
  if (is_launch) executor().wait_for_room(queue);
  return cudaSuccess;
}

cudaError_t Streams::launch_graph(const Executor::Tasks& graph, cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  // So that a trace tells a step's graphs from those that time one GEMM.
  const bool repeats = std::ranges::all_of(
      *graph, [&](const Task& task) { return task.name == graph->front().name; });
  const Task launch(repeats ? "a graph of one kernel" : "a graph's replay", stream);
  if (launch.is_captured) fail("a graph within a capture is not simulated");
  if (const cudaError_t error = check_launch(launch); error != cudaSuccess) return error;
  trace(launch.name);
  report_driver_call("cuGraphLaunch");
  submit(launch.stream, graph, /*is_replay=*/true);
  return cudaSuccess;
}

// LibTorch makes a hundred streams, and uses few.
void Streams::submit(cudaStream_t stream, Executor::Tasks tasks, bool is_replay) {
  const size_t queue = stream->queue ? *stream->queue : executor().add_queue();
  stream->queue = queue;
  executor().submit(queue, stream->clock, std::move(tasks), is_replay);
}

cudaError_t Streams::record(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  stream = resolve(stream);
  if (stream->device != event->device)
    return refuse(cudaErrorInvalidResourceHandle, "an event is put on another GPU's stream");
  *event = {event->device, event->keeps_time, stream, stream->clock, stream->capture};
  return cudaSuccess;
}

cudaError_t Streams::wait_for_event(cudaStream_t stream, cudaEvent_t event) {
  const std::scoped_lock lock(mutex_);
  stream = resolve(stream);
  if (event->stream == nullptr) return cudaSuccess;
  if (stream->capture && stream->capture != event->capture) {
    return invalidate(*stream->capture, cudaErrorStreamCaptureIsolation,
                      "a wait for an event from outside");
  }
  if (!event->capture) {
    stream->clock.merge(event->clock);
    return cudaSuccess;
  }
  if (!captures_.contains(event->capture))
    return refuse(cudaErrorInvalidValue, "a wait for an event of a capture that has ended");
  Capture& capture = *(stream->capture = event->capture);
  capture.members.insert(stream);
  if (stream == capture.origin) capture.unjoined.erase(event->stream);
  return cudaSuccess;
}

cudaError_t Streams::clock_of(cudaStream_t stream, const char* call, Clock& clock) {
  const std::scoped_lock lock(mutex_);
  stream = resolve(stream);
  if (stream->capture) return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported, call);
  clock = stream->clock;
  return check_unsafe(call);
}

cudaError_t Streams::clock_of(cudaEvent_t event, const char* call, Clock& clock) {
  const std::scoped_lock lock(mutex_);
  if (event->capture) return invalidate(*event->capture, cudaErrorCapturedEvent, call);
  clock = event->clock;
  return check_unsafe(call);
}

cudaError_t Streams::synchronize_device(const char* call) {
  Clock everything;
  {
    const std::scoped_lock lock(mutex_);
    if (const cudaError_t error = check_unsafe(call); error != cudaSuccess) return error;
    for (const CUstream_st& stream : all_) {
      if (stream.device == this_thread().device) everything.merge(stream.clock);
    }
  }
  report_driver_call("cuCtxSynchronize");
  executor().wait_for(everything);
  return cudaSuccess;
}

cudaError_t Streams::check_unsafe(const char* call) {
  const std::scoped_lock lock(mutex_);
  const cudaStreamCaptureMode own_mode = this_thread().capture_mode;
  if (own_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (const std::shared_ptr<Capture>& capture : captures_) {
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == own_mode && own_mode == cudaStreamCaptureModeGlobal;
    if (forbids) return invalidate(*capture, cudaErrorStreamCaptureUnsupported, call);
  }
  return cudaSuccess;
}

cudaError_t Streams::begin_capture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::scoped_lock lock(mutex_);
  if (resolve(stream) == resolve(nullptr) || stream->capture)
    return refuse(cudaErrorIllegalState, "a capture begins on the default stream, or in another");
  stream->capture = std::make_shared<Capture>(
      Capture{.id = ++captures_begun_, .origin = stream, .mode = mode, .members = {stream}});
  captures_.insert(stream->capture);
  return cudaSuccess;
}

cudaError_t Streams::end_capture(cudaStream_t stream, std::vector<Task>& tasks) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Capture> capture = resolve(stream)->capture;
  if (!capture || capture->origin != stream)
    return refuse(cudaErrorIllegalState, "a capture ends that this stream has not begun");
  if (capture->mode != cudaStreamCaptureModeRelaxed &&
      capture->thread != std::this_thread::get_id()) {
    return refuse(cudaErrorStreamCaptureWrongThread, "another thread ends a capture");
  }
  for (CUstream_st* member : capture->members) member->capture = nullptr;
  captures_.erase(capture);
  if (capture->is_invalidated) return this_thread().last_error = cudaErrorStreamCaptureInvalidated;
  if (!capture->unjoined.empty())
    return refuse(cudaErrorStreamCaptureUnjoined, "a capture ends with a stream unjoined");
  tasks = std::move(capture->tasks);
  return cudaSuccess;
}

std::shared_ptr<Capture> Streams::capture_of(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  return resolve(stream)->capture;
}

bool Streams::is_any_capturing() {
  const std::scoped_lock lock(mutex_);
  return !captures_.empty();
}

cudaError_t Streams::invalidate_capture(cudaStream_t stream, const std::string& illegal_call) {
  const std::scoped_lock lock(mutex_);
  return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported, illegal_call);
}

Streams& streams() {
  static Streams& one = *new Streams;
  return one;
}

}  // namespace simulated_gpu
