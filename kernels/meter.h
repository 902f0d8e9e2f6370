#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <map>

#include "kernels/kernels.h"
#include "utils/instant.h"

namespace braid {

enum class Category : uint8_t {
  products,
  attention,
  activation,
  norms,
  loss,
  embedding,
  optimizer,
  glue,  // rotation, dropout, and casts and sums that have no neighbour to share a pass with
};

const char* name_of(Category category);

// Work done, the least that it had to do, and the time that the device took.
struct Tally {
  int64_t calls = 0;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;

  void operator+=(const Tally& more) {
    *this = {calls + more.calls, flops + more.flops, bytes + more.bytes, seconds + more.seconds};
  }
};

// Times the operations of the Kernels that it is given to, between start() and stop().
class Meter {
 public:
  explicit Meter(at::Device device) : device_(device) {}

  void start() { is_on_ = true; }
  bool is_on() const { return is_on_; }

  // Waits for the device.
  std::map<Category, Tally> stop();

 private:
  friend class Timed;

  struct Call {
    Category category;
    Instant begin;
    std::optional<Instant> end;
    double flops = 0;
    double bytes = 0;
  };

  at::Device device_;
  bool is_on_ = false;
  std::deque<Call> calls_;
};

// One operation, for as long as this lives. They must not nest. Without a running Meter it is free.
class [[nodiscard]] Timed {
 public:
  Timed(Kernels kernels, Category category);
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed();

  // A tensor that is both read and written is given twice. Undefined ones are passed over.
  template <class... Tensors>
  void moves(const Tensors&... tensors) const {
    moves_bytes((... + (tensors.defined() ? tensors.numel() * tensors.element_size() : 0)));
  }
  void moves_bytes(int64_t bytes) const;
  void computes(double flops) const;

 private:
  Meter::Call* call_ = nullptr;
  at::Device device_ = at::kCPU;
};

}  // namespace braid
