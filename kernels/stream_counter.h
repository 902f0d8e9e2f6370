#pragma once

#include <cstdint>
#include <memory>

namespace braid {

// Counts how far a device has come through the work that was queued for it.
class StreamCounter {
 public:
  virtual ~StreamCounter() = default;

  // Queues an increment behind the work so far. A graph's replay repeats it.
  virtual void advance() = 0;

  // The increments that have run. Any thread may ask, and none calls the driver to do so: that
  // could block when the device is stuck.
  virtual int64_t reached() const = 0;
};

// For the calling thread's GPU.
std::unique_ptr<StreamCounter> gpu_stream_counter();

}  // namespace braid
