#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/comm/transport.h"

namespace braid {

// Groups of GPU ranks that find each other through `store`.
Connect nccl_connector(const c10::intrusive_ptr<c10d::Store>& store, at::Device device);

}  // namespace braid
