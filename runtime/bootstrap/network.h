#pragma once

#include <optional>
#include <string>

#include "utils/unique_fd.h"

namespace braid {

inline constexpr const char* kLoopback = "127.0.0.1";

// The address is numeric.
bool is_loopback_address(const std::string& address);

// The two numeric addresses that a connection from this machine to a host would have.
struct Route {
  std::string from;
  std::string to;
  bool is_loopback = false;

  bool is_local() const { return is_loopback || from == to; }
};

// Absent if the name is unknown or the host cannot be reached. It sends nothing to the host.
std::optional<Route> route_to(const std::string& host);

// The name of the interface that has this numeric address, if one does.
std::optional<std::string> interface_with(const std::string& address);

struct Listener {
  UniqueFd socket;
  int port = 0;
  std::string local_address;  // by which this machine reaches it
};

// For those who know this machine as `host`. If that is `localhost` or a loopback address, it
// listens there alone; any other name may mean another address elsewhere, so it listens on all.
// Port 0 takes a free one. Throws std::system_error.
Listener listen_for_host(const std::string& host, int port);

// At the first of the host's addresses that can be had, which is then the `local_address`.
std::optional<Listener> listen_only_at(const std::string& host, int port);

}  // namespace braid
