#pragma once

#include <string>
#include <vector>

namespace braid {

// Where the visible GPUs are on the PCI bus, as "0000:3b:00.0". It asks the driver itself, which
// needs no CUDA in this build, and takes no memory on a GPU.
std::vector<std::string> gpu_bus_ids();

// Whether that GPU has the driver's virtual memory management, which some virtual ones lack.
bool gpu_supports_vmm(int index);

}  // namespace braid
