#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <optional>
#include <span>
#include <vector>

namespace braid {

// Each weight over their sum. Throws std::invalid_argument if that is 0, or if one is negative or
// not finite.
std::vector<double> shares_of_weight(std::span<const double> weights);

// Gives the weighted mean of each part once all senders' are in. A sender may run ahead of the
// others, and the order of arrival changes no bit.
class TensorPartReducer {
 public:
  // By sender. One of weight 0 is not waited for, and what it gives is ignored.
  explicit TensorPartReducer(std::span<const double> weights);

  // The sender's next part, which is held until its mean is taken.
  void add(int sender, const at::Tensor& values);

  // Of the next part, as a new tensor, if it is complete.
  std::optional<at::Tensor> take_mean();

 private:
  std::vector<double> shares_;
  std::vector<std::deque<at::Tensor>> waiting_;  // by sender
};

}  // namespace braid
