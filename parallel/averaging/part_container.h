#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <span>
#include <vector>

#include "utils/integers.h"

namespace braid {

// A run of one tensor's elements.
struct TensorPart {
  size_t tensor;
  Interval range;

  // A flat view, in any list of contiguous tensors of the same sizes.
  at::Tensor in(std::span<const at::Tensor> tensors) const {
    return tensors[tensor].view(-1).narrow(0, range.begin, range.size());
  }
};

// Cuts a list of contiguous tensors into parts, assigns those to peers, and puts the tensors
// together again from the peers' results. It has no memory of its own for any of them.
class TensorPartContainer {
 public:
  // As in hivemind, each peer in turn has its fraction of all the elements. A part that straddles
  // goes to the first peer that overlaps it most, and an empty tensor is one empty part.
  // `fractions` need not add up to 1.
  TensorPartContainer(std::vector<at::Tensor> outputs, std::span<const double> fractions,
                      int64_t values_per_part);

  // In the tensors' order.
  const std::vector<TensorPart>& parts_of(int peer) const { return parts_.at(peer); }

  // Each peer's must come in order.
  void put_result(int peer, size_t index, const at::Tensor& result);

  // The next of the outputs, if all of its parts are in.
  std::optional<at::Tensor> take_output();
  size_t outputs_left() const { return outputs_.size() - taken_; }

 private:
  std::vector<at::Tensor> outputs_;
  std::vector<std::vector<TensorPart>> parts_;  // by peer
  std::vector<size_t> results_;                 // by peer: how many are in
  std::vector<int64_t> parts_missing_;          // by tensor
  size_t taken_ = 0;
};

}  // namespace braid
