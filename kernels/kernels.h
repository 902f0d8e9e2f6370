#pragma once

#include <c10/core/Device.h>

namespace braid {
namespace fused {
struct Launch;
}

// Chooses the form in which the operations of this folder run: the reference, which is plain
// LibTorch operations and the oracle in tests, or the fused kernels.
//
// All operations take contiguous float or bfloat16 tensors, and treat leading dimensions as rows.
class Kernels {
 public:
  using Launcher = void (*)(const fused::Launch&);

  static Kernels reference() { return Kernels(nullptr); }
  static Kernels fused_on(c10::Device device);
  explicit Kernels(Launcher launch) : launcher_(launch) {}

  bool is_fused() const { return launcher_ != nullptr; }
  Launcher launcher() const { return launcher_; }

 private:
  Launcher launcher_;
};

}  // namespace braid
