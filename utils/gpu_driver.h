#pragma once

#include <string>
#include <vector>

namespace braid {

// The visible GPUs' PCI bus ids, as "0000:3b:00.0". It loads libcuda itself, so it works in a build
// without CUDA, and takes no GPU memory.
std::vector<std::string> gpu_bus_ids();

// Whether the GPU supports CUDA's virtual memory management, which some vGPUs lack.
bool gpu_supports_vmm(int index);

}  // namespace braid
