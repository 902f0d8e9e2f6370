#pragma once

#include <cstdint>
#include <memory>

namespace braid {

// A progress counter for a CUDA stream, in pinned memory, with which hangs are located.
class StreamCounter {
 public:
  virtual ~StreamCounter() = default;

  // Queues an increment on the current stream. A CUDA graph's replay repeats it.
  virtual void advance() = 0;

  // The increments that have run. Thread-safe. It makes no CUDA call, which a hung GPU may block.
  virtual int64_t reached() const = 0;
};

// For the calling thread's GPU.
std::unique_ptr<StreamCounter> gpu_stream_counter();

}  // namespace braid
