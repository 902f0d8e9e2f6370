#include <stdexcept>

#include "kernels/stream_counter.h"

namespace braid {

std::unique_ptr<StreamCounter> gpu_stream_counter() {
  throw std::logic_error("this build has no CUDA");
}

}  // namespace braid
