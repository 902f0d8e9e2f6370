#pragma once

#include <mutex>

#include "runtime/serve/module_call.h"

namespace braid {

// Records a module's calls, for later vector-Jacobian products with respect to their inputs. One
// call's input gradient is the output gradient of the call that fed it, so calls compose, even
// across steps that autograd does not see. Thread-safe.
class RecordedModule {
 public:
  enum class CallId : uint64_t {};

  struct Call {
    CallId id;
    at::Tensor output;
  };

  explicit RecordedModule(ModuleFunction module) : module_(std::move(module)) {}

  // With mode.gradients (training mode), the call is kept until forget(). Its inputs are detached,
  // so its graph begins at them.
  Call call(const NamedTensors& inputs, CallMode mode);

  // The gradient of each floating-point input, as float on the CPU. It may be asked again, and it
  // adds to no weight's gradient. Throws std::invalid_argument if no such call is kept.
  NamedTensors backward(CallId id, const at::Tensor& output_gradient) const;

  void forget(CallId id);

 private:
  struct Record {
    NamedTensors inputs;
    at::Tensor output;
  };

  Record record_of(CallId id) const;

  ModuleFunction module_;
  mutable std::mutex mutex_;
  std::map<CallId, Record> records_;
  uint64_t calls_ = 0;
};

}  // namespace braid
