#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <span>
#include <vector>

#include "utils/integers.h"

namespace braid {

// A range of one tensor's elements.
struct TensorPart {
  size_t tensor;
  Interval range;

  // A flat view, in any list of contiguous tensors of the same sizes.
  at::Tensor in(std::span<const at::Tensor> tensors) const {
    return tensors[tensor].view(-1).narrow(0, range.begin, range.size());
  }
};

// hivemind's TensorPartContainer: splits contiguous tensors into parts, assigns each part to a
// reducing peer, and writes the results into `outputs`. It allocates no tensor.
class TensorPartContainer {
 public:
  // Peers get consecutive ranges of the elements, in proportion to `fractions` (which need not sum
  // to 1). A part that straddles ranges goes to the first peer with the largest overlap. An empty
  // tensor is one empty part.
  TensorPartContainer(std::vector<at::Tensor> outputs, std::span<const double> fractions,
                      int64_t values_per_part);

  // In the tensors' order.
  const std::vector<TensorPart>& parts_of(int peer) const { return parts_.at(peer); }

  // Each peer's results must come in order.
  void put_result(int peer, size_t index, const at::Tensor& result);

  // The next output, once all its parts have results.
  std::optional<at::Tensor> take_output();
  size_t outputs_left() const { return outputs_.size() - taken_; }

 private:
  std::vector<at::Tensor> outputs_;
  std::vector<std::vector<TensorPart>> parts_;  // by peer
  std::vector<size_t> results_;                 // by peer: results received
  std::vector<int64_t> parts_missing_;          // by tensor
  size_t taken_ = 0;
};

}  // namespace braid
