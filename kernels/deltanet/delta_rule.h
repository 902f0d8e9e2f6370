#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "kernels/deltanet/delta_heads.h"
#include "kernels/kernels.h"

// The gated delta rule (Yang et al., 2024). Each value head has a state S, [key_size, value_size].
// For each token:   S *= decay;   S += k (beta (v - S^T k))^T;   output = S^T q.
// q and k are first L2-normalised, and q is divided by sqrt(key_size). A decay of 0 starts a new
// document. Time and memory are linear in the length, and backward needs nothing saved but the
// first state. States are [sequences, values, key_size, value_size].
//
// The gates and the states are float. The reference form also takes everything in double.
namespace braid {

struct DeltaRuleInput {
  DeltaHeads heads;
  at::Tensor qkv;    // [sequences, length, qkv_width]: all the queries, the keys, the values
  at::Tensor decay;  // these two are [sequences, length, values]
  at::Tensor beta;
};

// What its tokens do to the state that enters a sequence: S becomes transition x S + offset.
struct StateMap {
  at::Tensor transition;  // [sequences, values, key_size, key_size]
  at::Tensor offset;
};

// For sequences that are pieces of longer ones: from their maps, the states that enter them.
using StatePassing = std::function<at::Tensor(const StateMap&)>;

struct DeltaRuleOutput {
  at::Tensor output;       // [sequences, length, value_width]
  at::Tensor first_state;  // undefined if it is zero
  at::Tensor last_state;
};

// The first state is `first_state`, or else the result of `passing`, or else zero.
DeltaRuleOutput delta_rule(Kernels kernels, const DeltaRuleInput& input,
                           const at::Tensor& first_state = {}, const StatePassing& passing = {});

struct DeltaRuleGradients {
  at::Tensor qkv;
  at::Tensor log_decay;
  at::Tensor beta;
};

// `first_state` is forward's. The states' gradients obey a recurrence of the same kind, from the
// last token to the first, and `passing` is for that one.
DeltaRuleGradients delta_rule_backward(Kernels kernels, const at::Tensor& gradient,
                                       const DeltaRuleInput& input,
                                       const at::Tensor& first_state = {},
                                       const StatePassing& passing = {});

}  // namespace braid
