#pragma once

#include <memory>

#include "runtime/plan/cost/cost.h"
#include "runtime/plan/cost/network.h"

namespace braid {

// Stands in for one rank's device and links: it does nothing, and writes down what that would cost.
class CostSimulator {
 public:
  // Its bytes count until the last copy is gone, as a tensor's do. It must not outlive the ledger.
  using Tensor = std::shared_ptr<void>;

  // Traffic on its way. It keeps its tensors until it is waited for, as a transport does.
  struct PendingComm {
    Axis axis = Axis::world;
    double seconds = 0;
    double arrival = 0;
    double worked_before = 0;
    std::array<Tensor, 2> held;
  };

  CostSimulator(const Hardware& hardware, const Network& network);
  CostSimulator(const CostSimulator&) = delete;
  CostSimulator& operator=(const CostSimulator&) = delete;

  Tensor allocate(int64_t bytes);

  // A temporary.
  void temporary(int64_t bytes);

  // [rows, inner] x [inner, columns], in one launch `count` times. `bytes` are read and written.
  void gemm(Precision precision, std::array<int64_t, 3> sides, int64_t bytes, int64_t count = 1);

  // Of the fused kernel, on sequences of `length`. Backward counts twice the FLOPs of forward.
  void attend(double flops, int64_t length, bool is_backward);

  // A kernel that is bound by memory.
  void memory_kernel(int64_t bytes, TimeCategory category = TimeCategory::memory);

  // One group's traffic goes in order.
  PendingComm start(const CommOp& comm, std::array<Tensor, 2> held = {});
  void wait(PendingComm& pending);
  void communicate(const CommOp& comm);

  // Work that was costed before.
  void add(const Cost& cost);

  // All since the last call.
  Cost take_cost();

  // Of all GEMMs and attention so far.
  double flops() const { return flops_; }

 private:
  void work(TimeCategory category, double seconds);
  double seconds_to_move(int64_t bytes) const;

  const Hardware& hardware_;
  const Network& network_;
  double straggler_factor_;
  Cost cost_;
  double flops_ = 0;
  double now_ = 0;
  double worked_ = 0;
  EnumArray<Axis, double, Axis::expert_data> busy_until_;
};

}  // namespace braid
