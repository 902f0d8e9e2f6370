#include <stdexcept>

#include "parallel/comm/nccl.h"

namespace braid {

Connect nccl_connector(const c10::intrusive_ptr<c10d::Store>& /*store*/, at::Device /*device*/) {
  throw std::logic_error("this build of Braid has no NCCL");
}

}  // namespace braid
