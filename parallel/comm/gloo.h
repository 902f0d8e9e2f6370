#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/comm/transport.h"

namespace braid {

// The Gloo transport, for CPU ranks, with rendezvous through `store`. Listens on GLOO_SOCKET_IFNAME
// if set, else on `address`, or if that is empty on the host name's address.
Connect gloo_connector(const c10::intrusive_ptr<c10d::Store>& store, const std::string& address);

}  // namespace braid
