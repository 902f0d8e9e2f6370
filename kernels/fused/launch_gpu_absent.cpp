#include <stdexcept>

#include "kernels/fused/launch.h"

namespace braid::fused {

void launch_on_gpu(const Launch& /*launch*/) {
  throw std::logic_error("this build of Braid has no GPU kernels");
}

}  // namespace braid::fused
