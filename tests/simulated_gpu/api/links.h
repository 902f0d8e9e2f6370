#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace simulated_gpu {

// A socket between each two ranks of a communicator. A thread empties them, and wakes the device.
class Links {
 public:
  struct Message {
    std::string label;  // what the sender takes it to be
    std::string bytes;
  };

  // Returns when all `size` ranks have called it with the same `name`.
  Links(const std::string& name, int rank, int size);
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;
  ~Links();

  void send(int peer, const Message& message);

  // The peer's next message, if it has come. The peer is told that it was taken.
  std::optional<Message> take(int peer);

  // Whether the peer has taken all that it was sent.
  bool has_taken_all(int peer);

  bool is_gone(int peer);

 private:
  struct Link {
    int socket = -1;
    std::deque<Message> arrived;
    int64_t untaken = 0;
    bool is_closed = false;
  };

  void write_to(int peer, const Message& message) const;
  bool read_from(Link& link);
  void read_all();

  std::mutex mutex_;
  std::vector<Link> links_;
  std::jthread reader_;
};

}  // namespace simulated_gpu
