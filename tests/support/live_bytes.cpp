#include "tests/support/live_bytes.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>
#include <gtest/gtest.h>

namespace braid::test {
namespace {

// Stands before the data, whose alignment it keeps.
struct alignas(c10::gAlignment) BlockHeader {
  LiveBytes* owner;
  int64_t bytes;
};

}  // namespace

LiveBytes::LiveBytes() : usual_(c10::GetCPUAllocator()) { c10::SetCPUAllocator(this); }

LiveBytes::~LiveBytes() {
  c10::SetCPUAllocator(usual_);
  EXPECT_EQ(now_, 0) << "tensors have leaked";
}

c10::DataPtr LiveBytes::allocate(size_t bytes) {
  auto* const header = static_cast<BlockHeader*>(c10::alloc_cpu(sizeof(BlockHeader) + bytes));
  *header = {this, static_cast<int64_t>(bytes)};
  made_ += header->bytes;
  peak_ = std::max(peak_.load(), now_ += header->bytes);
  return {header + 1, header + 1, release, at::kCPU};
}

void LiveBytes::release(void* data) {
  BlockHeader* const header = static_cast<BlockHeader*>(data) - 1;
  header->owner->now_ -= header->bytes;
  c10::free_cpu(header);
}

}  // namespace braid::test
