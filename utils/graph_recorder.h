#pragma once

#include <functional>
#include <memory>

namespace braid {

// Notes the work that one thread gives a device, so that it can be done again and again.
class GraphRecorder {
 public:
  virtual ~GraphRecorder() = default;

  // Between these two the work is noted, and need not be done; nothing may wait for the device.
  // end() gives what does that piece, at the same addresses, or null if there was none. Tensors
  // made meanwhile may share memory with earlier pieces' dead ones, so pieces must run in order.
  virtual void begin() = 0;
  virtual std::function<void()> end() = 0;

  // Ends a piece that has failed.
  virtual void abandon() noexcept = 0;

  // Frees the memory of all the pieces so far, which must not run again.
  virtual void forget() = 0;
};

// For the calling thread's GPU. forget(), and the first begin() after it, wait for that.
std::unique_ptr<GraphRecorder> cuda_graph_recorder();

}  // namespace braid
