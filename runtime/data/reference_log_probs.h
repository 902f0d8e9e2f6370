#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <map>

#include "runtime/data/sample_order.h"

namespace braid {

// A reference model's log-probabilities of preference pairs' answers, on the host. A pair's key
// comes from its file's content and its place there, so it outlasts any change of split, blend,
// order or path.
class ReferenceLogProbs {
 public:
  using Values = std::array<double, 2>;  // chosen, rejected

  static int64_t key_of(SampleOrder::Choice pair);

  bool contains(int64_t key) const { return values_.contains(key); }
  const Values& at(int64_t key) const { return values_.at(key); }
  bool empty() const { return values_.empty(); }

  // A known pair keeps its values.
  void add(int64_t key, Values values) { values_.emplace(key, values); }

  // On the CPU.
  struct Tensors {
    at::Tensor keys;       // int64 [pairs]
    at::Tensor log_probs;  // double [pairs, 2]
  };
  Tensors tensors() const;
  void add(const Tensors& tensors);

 private:
  std::map<int64_t, Values> values_;
};

}  // namespace braid
