#pragma once

#include "runtime/plan/cost/rank_simulator.h"

namespace braid::cost {

// Simulates a ContextAttention, from packed QKV to its output: the kernels, the ring and the halo.
class AttentionCore {
 public:
  // `op` has this rank's heads.
  static std::unique_ptr<AttentionCore> of(const AttentionOp& op, RankSimulator& sim);
  virtual ~AttentionCore() = default;

  // Appends the log-sum-exp, and last the output.
  virtual void forward(std::vector<Tensor>& saved) = 0;
  virtual AsyncTensor send_kv() = 0;
  // Returns the gradients of Q, K and V, as one tensor.
  virtual Tensor backward(AsyncTensor kv) = 0;
};

}  // namespace braid::cost
