#pragma once

#include <c10/core/Event.h>

#include <chrono>
#include <optional>

namespace braid {

// The moment at which a device reaches the work queued so far: a CUDA event on a GPU, and the clock
// on a CPU. Taking one never waits.
class DeviceEvent {
 public:
  explicit DeviceEvent(c10::Device device);

  // Moves it to now. On a GPU that is cheaper than making another.
  void record();

  bool is_reached() const;

  // Until the device has reached it.
  void wait() const;

  // Waits for this instant.
  double seconds_since(const DeviceEvent& earlier) const;

  // Between the moments at which the host took the two.
  double host_seconds_since(const DeviceEvent& earlier) const;

 private:
  c10::Device device_;
  std::chrono::steady_clock::time_point time_;
  std::optional<c10::Event> event_;
};

}  // namespace braid
