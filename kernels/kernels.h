#pragma once

#include <c10/core/Device.h>

#include "kernels/attention_backend.h"

namespace braid {
namespace fused {
struct Launch;
}
class KernelProfiler;
class GemmAutotuner;
class KernelVerifier;

// Selects how this folder's operations run: in their reference form, which is plain LibTorch ops
// and the tests' oracle, or as fused kernels. A small value, passed to each operation.
//
// Row operations take contiguous float or bfloat16 tensors, and treat leading dimensions as rows.
class Kernels {
 public:
  using Launcher = void (*)(const fused::Launch&);

  static Kernels reference() { return Kernels(nullptr); }
  static Kernels fused_on(c10::Device device);
  explicit Kernels(Launcher launch) : launcher_(launch) {}

  // A copy with this helper, which must outlive it. Null removes the helper. Without a verifier, a
  // GPU's libraries are trusted.
  Kernels with(GemmAutotuner* autotuner) const { return with(&Kernels::autotuner_, autotuner); }
  Kernels with(KernelProfiler* profiler) const { return with(&Kernels::profiler_, profiler); }
  Kernels with(KernelVerifier* verifier) const { return with(&Kernels::verifier_, verifier); }

  // A copy without the autotuner: no GEMM is then chosen by timing, so all ranks round alike.
  Kernels untuned() const { return with(static_cast<GemmAutotuner*>(nullptr)); }

  Kernels with(AttentionBackend backend) const { return with(&Kernels::attention_, backend); }

  // A copy for callers whose lengths change from call to call: nothing is compiled per shape.
  Kernels with_varying_shapes() const { return with(&Kernels::shapes_vary_, true); }

  bool is_fused() const { return launcher_ != nullptr; }
  Launcher launcher() const { return launcher_; }
  GemmAutotuner* autotuner() const { return autotuner_; }
  KernelProfiler* profiler() const { return profiler_; }
  KernelVerifier* verifier() const { return verifier_; }
  AttentionBackend attention() const { return attention_; }
  bool fuses_attention() const { return is_fused() && attention_ != AttentionBackend::reference; }
  bool shapes_vary() const { return shapes_vary_; }

  // Whether Braid's own CPU GEMM and attention may run: fused_on() a CPU with AVX2 and FMA.
  bool has_cpu_tiles() const;

 private:
  template <class Value>
  Kernels with(Value Kernels::* member, Value value) const {
    Kernels changed = *this;
    changed.*member = value;
    return changed;
  }

  Launcher launcher_;
  GemmAutotuner* autotuner_ = nullptr;
  KernelProfiler* profiler_ = nullptr;
  KernelVerifier* verifier_ = nullptr;
  AttentionBackend attention_ = AttentionBackend::automatic;
  bool shapes_vary_ = false;
};

}  // namespace braid
