#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/comm/transport.h"

namespace braid {

// Groups of CPU ranks that find each other through `store`. They listen on GLOO_SOCKET_IFNAME if
// that is set, else on `address`, and if that is empty on the host name's.
Connect gloo_connector(const c10::intrusive_ptr<c10d::Store>& store, const std::string& address);

}  // namespace braid
