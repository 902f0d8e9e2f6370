#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <optional>
#include <span>
#include <vector>

namespace braid {

// Normalises to a sum of 1. Throws std::invalid_argument if the sum is 0, or a weight is negative
// or not finite.
std::vector<double> shares_of_weight(std::span<const double> weights);

// hivemind's TensorPartReducer: the weighted mean of each part over its senders. A sender may run
// ahead of the others; the result does not depend on the order of arrival.
class TensorPartReducer {
 public:
  // A sender of weight 0 is not waited for, and its parts are ignored.
  explicit TensorPartReducer(std::span<const double> weights);

  // Queues the sender's next part.
  void add(int sender, const at::Tensor& values);

  // The next part's mean, as a new tensor, if all senders have given that part.
  std::optional<at::Tensor> take_mean();

 private:
  std::vector<double> shares_;
  std::vector<std::deque<at::Tensor>> waiting_;  // by sender
};

}  // namespace braid
