#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/comm/transport.h"

namespace braid {

// The NCCL transport, for GPU ranks, with rendezvous through `store`.
Connect nccl_connector(const c10::intrusive_ptr<c10d::Store>& store, at::Device device);

}  // namespace braid
