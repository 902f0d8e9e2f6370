#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>

namespace braid {

using NamedTensors = std::map<std::string, at::Tensor>;

// Any module's forward, with named inputs. It must own the module, or not outlive it.
using ModuleFunction = std::function<at::Tensor(const NamedTensors& inputs)>;

struct CallMode {
  bool gradients = false;
  at::ScalarType autocast = at::kFloat;  // on CPUs and GPUs; float turns it off
};

// Runs the module in `mode`, then restores this thread's. Both settings are thread-local in
// LibTorch, so calls need no lock.
at::Tensor call_module(const ModuleFunction& module, const NamedTensors& inputs, CallMode mode);

}  // namespace braid
