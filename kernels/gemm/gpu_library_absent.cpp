#include <stdexcept>

#include "kernels/gemm/gemm_library.h"
#include "kernels/gemm/grouped_wgrad.h"

namespace braid {

std::unique_ptr<GemmLibrary> gpu_gemm_library(at::Device /*device*/) {
  throw std::logic_error("this build of Braid has no GPU libraries");
}

void launch_grouped_wgrad(const GroupedWgradArgs& /*args*/) {
  throw std::logic_error("this build of Braid has no CUDA");
}

}  // namespace braid
