#pragma once

#include <c10/core/Allocator.h>

#include <atomic>

namespace braid::test {

// Counts the bytes of the CPU tensors that are made while it lives. It must outlive them.
class LiveBytes final : private c10::Allocator {
 public:
  LiveBytes();
  LiveBytes(const LiveBytes&) = delete;
  LiveBytes& operator=(const LiveBytes&) = delete;
  ~LiveBytes() override;

  int64_t now() const { return now_; }

  // All that there have been, freed or not.
  int64_t made() const { return made_; }

  // The most since the last call.
  int64_t take_peak() { return peak_.exchange(now_); }

 private:
  c10::DataPtr allocate(size_t bytes) override;
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  static void release(void* data);

  c10::Allocator* usual_;
  std::atomic<int64_t> now_ = 0;
  std::atomic<int64_t> made_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

}  // namespace braid::test
