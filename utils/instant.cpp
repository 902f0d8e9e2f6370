#include "utils/instant.h"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace braid {

Instant::Instant(c10::Device device) : device_(device) {
  // By value, since LibTorch 2.11 calls it BACKEND_DEFAULT, which 2.16 deprecates for TIMING.
  constexpr c10::EventFlag kKeepsTime{1};
  if (device.is_cuda()) event_.emplace(device.type(), kKeepsTime);
  renew();
}

void Instant::renew() {
  time_ = std::chrono::steady_clock::now();
  if (event_) event_->record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
}

bool Instant::is_reached() const { return !event_ || event_->query(); }

void Instant::wait() const {
  if (event_) event_->synchronize();
}

double Instant::seconds_since(const Instant& earlier) const {
  if (!event_ || !earlier.event_) return host_seconds_since(earlier);
  event_->synchronize();
  return earlier.event_->elapsedTime(*event_) / 1000;
}

double Instant::host_seconds_since(const Instant& earlier) const {
  return std::chrono::duration<double>(time_ - earlier.time_).count();
}

}  // namespace braid
