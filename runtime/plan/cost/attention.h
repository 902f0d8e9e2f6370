#pragma once

#include "runtime/model/specs.h"
#include "runtime/plan/cost/rank_simulator.h"

namespace braid::cost {

class Attention {
 public:
  struct Saved {
    Tensor input;
    Tensor qk_norm;
    Tensor qkv;
    Tensor output;
    Tensor log_sum_exp;
    Tensor delivered;
  };

  Attention(const Architecture& model, const BlockSpec& spec, RankSimulator& rank);

  Tensor forward(const Tensor& input, Saved& saved);
  Tensor backward(const Tensor& gradient, const Saved& saved);

 private:
  // Of that many numbers for each token.
  int64_t bytes(int64_t width) const { return load_.tokens() * width * load_.element(); }
  int64_t floats(int64_t width) const { return load_.tokens() * width * kFloatBytes; }

  Tensor swap_shared_heads(CommOp::Kind kind, int64_t width);
  void pass_through_head_norms();
  Tensor make_proj_input(const Saved& saved);

  void ring_forward(Saved& saved);
  Tensor ring_backward(AsyncTensor keys);
  AsyncTensor send_keys();
  AsyncTensor pass_on(const Tensor& tensor, int64_t size);
  void go_round(AsyncTensor keys, const std::function<void()>& visit);

  // A rank's own keys, under the causal mask, are as much work as each visitor's without one.
  void attend(bool is_backward);
  int64_t fused_workspace(bool is_backward) const;

  const BlockSpec& spec_;
  RankSimulator& rank_;
  CostSimulator& sim_;
  const Workload& load_;
  int64_t heads_;
  int64_t head_size_;
  int64_t queries_;  // these three are widths
  int64_t keys_;
  int64_t projected_;  // less than the heads' if ranks share a key head
  bool rotates_;
};

}  // namespace braid::cost
