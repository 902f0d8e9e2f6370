#pragma once

#include <atomic>

#include "runtime/http/reply.h"
#include "utils/task_thread.h"

namespace braid {

// A thread for the requests that are slow to read, since they are large or their text must be
// tokenized. It takes them in order, and passes over those whose clients have left.
class InputProcessor {
 public:
  explicit InputProcessor(size_t max_requests) : max_requests_(max_requests) {}

  // The reply is the one that `begin` comes to, which must not throw. `bytes` are the request's.
  // One thread calls it. Throws QueueFull.
  AsyncReply add(size_t bytes, std::function<AsyncReply()> begin, const Waker& wake);

  // The requests that wait or are being read.
  size_t size() const { return requests_; }

 private:
  size_t max_requests_;
  std::atomic<size_t> requests_ = 0;
  std::atomic<size_t> bytes_ = 0;
  TaskThread thread_;  // last, so that it ends before what it uses
};

}  // namespace braid
