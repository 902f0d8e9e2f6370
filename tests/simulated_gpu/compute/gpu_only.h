#pragma once

#include <ATen/core/stack.h>

namespace simulated_gpu {

// Replaces an operation's arguments, as CPU tensors, with its first results.
using CpuForm = void (*)(torch::jit::Stack&);

// For the operations that ATen has only on a GPU; null for the rest. `name` has the overload's too.
CpuForm cpu_form_of(const std::string& name);

}  // namespace simulated_gpu
