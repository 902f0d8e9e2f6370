#pragma once

#include <memory>

#include "runtime/bootstrap/network.h"
#include "runtime/launcher/messages.h"
#include "runtime/launcher/options.h"

namespace braid {

// A launcher's line to its job's coordinator. No call waits for another machine.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  // Passes on this node's report, and returns the latest order that is known.
  virtual const RdzvState& exchange(const NodeReport& report, double now) = 0;

  // This node's; valid once there has been an order.
  virtual int64_t ticket() const = 0;

  // After a report that says this node has left: whether those who need to know do.
  virtual bool may_leave() const = 0;
};

// Runs the coordinator, and serves the stores. `listener` is absent for a lone node of c10d's.
std::unique_ptr<Rendezvous> host_rendezvous(const LaunchOptions& options,
                                            std::optional<Listener> listener);

std::unique_ptr<Rendezvous> join_rendezvous(const RendezvousOptions& options);

// Keys in the store at the endpoint.
inline constexpr const char* kRendezvousPrefix = "braidrun";
inline constexpr const char* kTicketsKey = "tickets";
inline constexpr const char* kStateKey = "order";
inline constexpr const char* kHeartbeatKey = "pulse";
inline std::string report_key(int64_t ticket) { return "node " + std::to_string(ticket); }

// The host adds this to the pulse with each new order, and otherwise 1 to show that it is awake.
inline constexpr int64_t kStateIncrement = int64_t{1} << 40;

}  // namespace braid
