#include "kernels/profiler.h"

#include <array>
#include <utility>

namespace braid {

const char* name_of(OpKind kind) {
  constexpr std::array kNames{"products", "attention", "activation", "norms",
                              "loss",     "embedding", "optimizer",  "glue"};
  return kNames.at(static_cast<size_t>(kind));
}

std::map<OpKind, KernelStats> KernelProfiler::stop() {
  is_on_ = false;
  std::map<OpKind, KernelStats> stats;
  for (const Call& call : std::exchange(calls_, {})) {
    const double seconds = call.end ? call.end->seconds_since(call.begin) : 0;
    stats[call.kind] += {1, call.flops, call.bytes, seconds};
  }
  return stats;
}

ProfileScope::ProfileScope(Kernels kernels, OpKind kind) : profiler_(kernels.profiler()) {
  if (profiler_ == nullptr || !profiler_->is_on_) return;
  profiler_->calls_.push_back({kind, DeviceEvent(profiler_->device_)});
  call_ = &profiler_->calls_.back();
}

ProfileScope::~ProfileScope() {
  if (call_ == nullptr || std::uncaught_exceptions() > 0) return;
  call_->end.emplace(profiler_->device_);
  profiler_->total_ += {1, call_->flops, call_->bytes};
}

void ProfileScope::add_bytes(int64_t bytes) const {
  if (call_ != nullptr) call_->bytes += static_cast<double>(bytes);
}

void ProfileScope::add_flops(double flops) const {
  if (call_ != nullptr) call_->flops += flops;
}

}  // namespace braid
