#pragma once

#include <optional>
#include <string>

#include "utils/unique_fd.h"

namespace braid {

inline constexpr const char* kLoopback = "127.0.0.1";

// Socket helpers: route lookup and TCP listeners. All addresses, unlike hosts, are numeric.
bool is_loopback_address(const std::string& address);

// The source and destination addresses of a connection from this machine to a host.
struct Route {
  std::string from;
  std::string to;
  bool is_loopback = false;

  bool is_local() const { return is_loopback || from == to; }
};

// Absent if the name is unknown or the host cannot be reached. It sends nothing to the host.
std::optional<Route> route_to(const std::string& host);

// The name of the network interface with this address, if any.
std::optional<std::string> interface_with(const std::string& address);

struct Listener {
  UniqueFd socket;
  int port = 0;
  std::string local_address;  // for connecting from this machine
};

// Listens for peers that know this machine as `host`: only on loopback for `localhost` or a
// loopback address, otherwise on all interfaces, since a name may resolve differently elsewhere.
// Port 0 takes a free one. Throws std::system_error.
Listener listen_for_host(const std::string& host, int port);

// Binds the first usable address of `host`, which becomes the `local_address`.
std::optional<Listener> listen_only_at(const std::string& host, int port);

}  // namespace braid
