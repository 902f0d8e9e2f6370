#include "runtime/serve/intake.h"

#include "runtime/serve/batcher.h"

namespace braid {
namespace {

constexpr size_t kMostBytesWaiting = 256 << 20;

struct IntakeSlot {
  std::atomic<bool> is_filled = false;
  PendingReply reply;
};

}  // namespace

PendingReply Intake::add(size_t bytes, std::function<PendingReply()> begin, const Wake& wake) {
  if (requests_ >= most_requests_ || bytes_ + bytes > kMostBytesWaiting)
    throw QueueFull("too many requests wait to be read");
  ++requests_;
  bytes_ += bytes;
  const auto slot = std::make_shared<IntakeSlot>();
  thread_.run([this, bytes, wake, read = std::move(begin), weak_slot = std::weak_ptr(slot)] {
    if (const std::shared_ptr<IntakeSlot> wanted = weak_slot.lock()) {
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
