#include "kernels/meter.h"

#include <array>
#include <utility>

namespace braid {

const char* name_of(Category category) {
  constexpr std::array kNames{"products", "attention", "activation", "norms",
                              "loss",     "embedding", "optimizer",  "glue"};
  return kNames.at(static_cast<size_t>(category));
}

std::map<Category, Tally> Meter::stop() {
  is_on_ = false;
  std::map<Category, Tally> tallies;
  for (const Call& call : std::exchange(calls_, {})) {
    const double seconds = call.end ? call.end->seconds_since(call.begin) : 0;
    tallies[call.category] += {1, call.flops, call.bytes, seconds};
  }
  return tallies;
}

Timed::Timed(Kernels kernels, Category category) {
  Meter* const meter = kernels.meter();
  if (meter == nullptr || !meter->is_on_) return;
  device_ = meter->device_;
  meter->calls_.push_back({category, Instant(device_)});
  call_ = &meter->calls_.back();
}

Timed::~Timed() {
  if (call_ != nullptr && std::uncaught_exceptions() == 0) call_->end.emplace(device_);
}

void Timed::moves_bytes(int64_t bytes) const {
  if (call_ != nullptr) call_->bytes += static_cast<double>(bytes);
}

void Timed::computes(double flops) const {
  if (call_ != nullptr) call_->flops += flops;
}

}  // namespace braid
