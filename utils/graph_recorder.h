#pragma once

#include <functional>
#include <memory>

namespace braid {

// CUDA graph capture, as an interface: records one thread's device work for replay.
class GraphRecorder {
 public:
  virtual ~GraphRecorder() = default;

  // Work between these two is captured, and need not run; nothing may sync with the device. end()
  // returns the graph's replay function, which uses the same addresses, or null if it is empty.
  // Graphs share one memory pool, so they must be replayed in the order of capture.
  virtual void begin() = 0;
  virtual std::function<void()> end() = 0;

  // Ends a capture that has failed.
  virtual void abandon() noexcept = 0;

  // Frees the memory of all graphs so far, which must not be replayed again.
  virtual void forget() = 0;
};

// For the calling thread's GPU. forget(), and the first begin() after it, sync with the device.
std::unique_ptr<GraphRecorder> cuda_graph_recorder();

}  // namespace braid
