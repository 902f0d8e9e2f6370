#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <map>

#include "kernels/kernels.h"
#include "utils/device_event.h"

namespace braid {

enum class OpKind : uint8_t {
  gemms,
  attention,
  activation,
  norms,
  loss,
  embedding,
  optimizer,
  glue,  // RoPE, dropout, and casts and sums that could not be fused
};

const char* name_of(OpKind kind);

// The minimum FLOPs and memory traffic of some calls, and their device time: a roofline's inputs.
struct KernelStats {
  int64_t calls = 0;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;

  void operator+=(const KernelStats& more) {
    *this = {calls + more.calls, flops + more.flops, bytes + more.bytes, seconds + more.seconds};
  }
};

// Times each operation of the Kernels that hold it, between start() and stop().
class KernelProfiler {
 public:
  explicit KernelProfiler(at::Device device) : device_(device) {}

  void start() { is_on_ = true; }
  bool is_on() const { return is_on_; }

  bool is_in_scope() const { return !calls_.empty() && !calls_.back().end; }

  // The FLOPs and bytes of all operations so far that were queued while it was on.
  const KernelStats& total() const { return total_; }

  // Waits for the device.
  std::map<OpKind, KernelStats> stop();

 private:
  friend class ProfileScope;

  struct Call {
    OpKind kind;
    DeviceEvent begin;
    std::optional<DeviceEvent> end;
    double flops = 0;
    double bytes = 0;
  };

  at::Device device_;
  bool is_on_ = false;
  std::deque<Call> calls_;
  KernelStats total_;
};

// Times one operation while it lives; free unless a KernelProfiler is on. Scopes must not nest.
class [[nodiscard]] ProfileScope {
 public:
  ProfileScope(Kernels kernels, OpKind kind);
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;
  ~ProfileScope();

  // Counts memory traffic. Pass a tensor twice if it is read and written; undefined ones count 0.
  template <class... Tensors>
  void add_tensors(const Tensors&... tensors) const {
    add_bytes((... + (tensors.defined() ? tensors.numel() * tensors.element_size() : 0)));
  }
  void add_bytes(int64_t bytes) const;
  void add_flops(double flops) const;

 private:
  KernelProfiler::Call* call_ = nullptr;
  KernelProfiler* profiler_;
};

}  // namespace braid
