#pragma once

#include <atomic>

#include "runtime/http/reply.h"
#include "utils/task_thread.h"

namespace braid {

// A thread that parses and tokenizes the requests too slow for the HTTP thread: large ones, and
// those with text. It works in order, and skips those whose clients have disconnected.
class InputProcessor {
 public:
  explicit InputProcessor(size_t max_requests) : max_requests_(max_requests) {}

  // Queues `begin`, which must not throw, and returns its eventual reply. `bytes` is the request's
  // size. For one thread only. Throws QueueFull.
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
