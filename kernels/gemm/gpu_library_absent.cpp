#include <stdexcept>

#include "kernels/gemm/gemm_library.h"

namespace braid {

std::unique_ptr<GemmLibrary> gpu_gemm_library(at::Device /*device*/) {
  throw std::logic_error("this build of Braid has no GPU libraries");
}

}  // namespace braid
