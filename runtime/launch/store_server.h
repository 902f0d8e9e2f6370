#pragma once

#include <memory>

namespace braid {

// The c10d store through which the ranks of one machine find each other. It listens on loopback
// only.
class StoreServer {
 public:
  static constexpr const char* kHost = "127.0.0.1";

  // Port 0 takes a free one, with no moment in which another job could. Throws InputError.
  explicit StoreServer(int port);

  int port() const { return port_; }

 private:
  int port_;
  std::shared_ptr<void> store_;
};

}  // namespace braid
