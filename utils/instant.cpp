#include "utils/instant.h"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace braid {

Instant::Instant(c10::Device device) : device_(device) {
  // This flag is the one that keeps the time.
  if (device.is_cuda()) event_.emplace(device.type(), c10::EventFlag::BACKEND_DEFAULT);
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
