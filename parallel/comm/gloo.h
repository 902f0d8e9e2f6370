#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/comm/transport.h"

namespace braid {

// Groups of CPU ranks that find each other through `store`. They listen on GLOO_SOCKET_IFNAME if
// that is set, else on loopback if `one_machine`, else on the host name's address.
Connect gloo_connector(const c10::intrusive_ptr<c10d::Store>& store, bool one_machine);

}  // namespace braid
