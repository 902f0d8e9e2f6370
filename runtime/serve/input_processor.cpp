#include "runtime/serve/input_processor.h"

#include "runtime/serve/batcher.h"

namespace braid {
namespace {

constexpr size_t kMaxQueuedBytes = 256 << 20;

struct InputSlot {
  std::atomic<bool> is_filled = false;
  AsyncReply reply;
};

}  // namespace

AsyncReply InputProcessor::add(size_t bytes, std::function<AsyncReply()> begin, const Waker& wake) {
  if (requests_ >= max_requests_ || bytes_ + bytes > kMaxQueuedBytes)
    throw QueueFull("too many requests wait to be read");
  ++requests_;
  bytes_ += bytes;
  const auto slot = std::make_shared<InputSlot>();
  thread_.run([this, bytes, wake, read = std::move(begin), weak_slot = std::weak_ptr(slot)] {
    if (const std::shared_ptr<InputSlot> wanted = weak_slot.lock()) {
      wanted->reply = read();
      wanted->is_filled = true;
    }
    --requests_;
    bytes_ -= bytes;
    wake();
  });
  return [slot] { return slot->is_filled ? slot->reply() : std::nullopt; };
}

}  // namespace braid
