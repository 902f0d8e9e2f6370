#include <stdexcept>

#include "kernels/tuned/library.h"

namespace braid {

std::unique_ptr<ProductLibrary> gpu_product_library(at::Device /*device*/) {
  throw std::logic_error("this build of Braid has no GPU libraries");
}

}  // namespace braid
