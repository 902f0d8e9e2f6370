#include "runtime/serve/module_call.h"

#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>

namespace braid {
namespace {

class ScopedAutocast {
 public:
  ScopedAutocast(at::DeviceType device, at::ScalarType dtype) : device_(device) {
    at::autocast::set_autocast_enabled(device_, dtype != at::kFloat);
    if (dtype != at::kFloat) at::autocast::set_autocast_dtype(device_, dtype);
    // Weights that were cast for one call would be used by the next, even if they had changed.
    at::autocast::set_autocast_cache_enabled(false);
  }
  ScopedAutocast(const ScopedAutocast&) = delete;
  ScopedAutocast& operator=(const ScopedAutocast&) = delete;

  ~ScopedAutocast() {
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, dtype_before_);
    at::autocast::set_autocast_cache_enabled(was_caching_);
  }

 private:
  at::DeviceType device_;
  bool was_enabled_ = at::autocast::is_autocast_enabled(device_);
  at::ScalarType dtype_before_ = at::autocast::get_autocast_dtype(device_);
  bool was_caching_ = at::autocast::is_autocast_cache_enabled();
};

}  // namespace

at::Tensor call_module(const ModuleFunction& module, const NamedTensors& inputs, CallMode mode) {
  const c10::AutoGradMode gradients(mode.gradients);
  const ScopedAutocast on_cpus(at::kCPU, mode.autocast);
  const ScopedAutocast on_gpus(at::kCUDA, mode.autocast);
  return module(inputs);
}

}  // namespace braid
