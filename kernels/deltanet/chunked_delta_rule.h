#pragma once

#include <memory>

#include "kernels/deltanet/delta_rule.h"

// The chunked form of delta_rule.h, in which all but a short scan is parallel over the chunks. For
// one chunk of one head, with a row for each token in Q, K and V, and the state S before it:
//
//   gamma(i) = the product of the decays of tokens 0 to i;   d(i, j) = that of tokens j + 1 to i,
//   or 0 if j > i;   w = d's last row;   kk = K K^T;   qk = Q K^T;   a = d * qk;
//   t = the inverse of I + beta * d * kk, of which only the part below the diagonal counts;
//   U = t (beta * (V - gamma * K S)), the updates that the tokens write;
//   output = gamma * Q S + a U;   the next S = gamma(last) S + (w * K)^T U.
//
// Products of decays, and no differences of their logarithms, keep all the digits.
namespace braid {

// For each chunk in turn:   updates += read x S;   S = decay S + write^T x updates.
// Backward's runs from the last chunk, swaps `read` and `write`, and also adds `states` to S.
// Each tensor is [sequences, values, chunks, ...], and a form may pad the sizes with zeros.
struct Recurrence {
  at::Tensor read;  // these two end in [chunk, key_size]
  at::Tensor write;
  at::Tensor decay;
  at::Tensor updates;  // [chunk, value_size]; undefined: zero
  at::Tensor states;   // [key_size, value_size]
  bool is_reversed = false;

  Recurrence reversed(at::Tensor its_updates, at::Tensor addends) const {
    return {write, read, decay, std::move(its_updates), std::move(addends), true};
  }
};

struct Recurrences {
  Recurrence forward;
  Recurrence reverse;
};

class ChunkedDeltaRule {
 public:
  // `input` must outlive it.
  static std::unique_ptr<ChunkedDeltaRule> in_reference_form(const DeltaRuleInput& input);
  static std::unique_ptr<ChunkedDeltaRule> in_fused_form(Kernels kernels,
                                                         const DeltaRuleInput& input);

  virtual ~ChunkedDeltaRule() = default;

  // The reverse one only if the output's `gradient` is defined.
  virtual Recurrences prepare(const at::Tensor& gradient) const = 0;

  // Carries `state` through the chunks, in place. If it `records`, it leaves the finished updates,
  // and in `states` the S that enters each chunk.
  virtual void scan(const Recurrence& recurrence, const at::Tensor& state, bool records) const = 0;

  // These two take what the scans have recorded.
  virtual at::Tensor output(const Recurrence& forward) const = 0;
  virtual DeltaRuleGradients gradients(const at::Tensor& gradient,
                                       const Recurrences& recorded) const = 0;
};

}  // namespace braid
