#pragma once

#include "utils/gpu.h"

namespace braid::test {

// Whether this runs under scripts/simulate_gpu.
inline bool gpu_is_simulated() {
  return gpu_count() > 0 && gpu_properties(0).name.starts_with("Simulated");
}

}  // namespace braid::test
