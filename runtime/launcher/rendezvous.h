#pragma once

#include <memory>

#include "runtime/bootstrap/network.h"
#include "runtime/launcher/messages.h"
#include "runtime/launcher/options.h"

namespace braid {

// An agent's link to the Coordinator (torchelastic's RendezvousHandler). No call waits for a peer.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  // Sends this node's report, and returns the latest known state.
  virtual const RdzvState& exchange(const NodeReport& report, double now) = 0;

  // This node's id; valid once a state has arrived.
  virtual int64_t ticket() const = 0;

  // After a report with has_left: whether the nodes that need the final messages have them.
  virtual bool may_leave() const = 0;
};

// Runs the coordinator and serves the stores. `listener` is absent for a single c10d node.
std::unique_ptr<Rendezvous> host_rendezvous(const LaunchOptions& options,
                                            std::optional<Listener> listener);

std::unique_ptr<Rendezvous> join_rendezvous(const RendezvousOptions& options);

// Keys in the store at the endpoint.
inline constexpr const char* kRendezvousPrefix = "braidrun";
inline constexpr const char* kTicketsKey = "tickets";
inline constexpr const char* kStateKey = "order";
inline constexpr const char* kHeartbeatKey = "pulse";
inline std::string report_key(int64_t ticket) { return "node " + std::to_string(ticket); }

// The host adds this to its heartbeat counter when the state changes, and otherwise 1.
inline constexpr int64_t kStateIncrement = int64_t{1} << 40;

}  // namespace braid
