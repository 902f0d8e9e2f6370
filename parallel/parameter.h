#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <optional>

#include "parallel/placement.h"

namespace braid {

// This rank's part of one logical tensor. It has no memory until DistributedDataParallel gives it a
// place in the flat buffers. Layers ask for the weight and the gradient at each use, and keep
// neither.
class Parameter {
 public:
  // If `adopted` is defined, it gives the first values and from then on shares the weight's memory.
  Parameter(Placement placement, int layer, at::Tensor adopted);

  const Placement& placement() const { return placement_; }
  int layer() const { return layer_; }  // the first that uses it
  int uses() const { return uses_; }    // in one micro-batch, on this rank
  bool is_adopted() const { return adopted_.defined(); }

  const at::Tensor& weight() const { return weight_; }

  // The float sum over this step. Each use adds to it in place, and then calls finish_use(), which
  // may start the gradient's reduction.
  const at::Tensor& gradient() const { return gradient_; }
  void finish_use() const { on_use_(); }
  void add_gradient(const at::Tensor& addition) const;

  // Takes zeroed views of the local shape, and writes the first values. Without a seed none are
  // drawn, for weights that will be loaded.
  void bind(at::Tensor weight, at::Tensor gradient, std::optional<uint64_t> seed,
            std::function<void()> on_use);

 private:
  friend class ParameterSet;

  Placement placement_;
  int layer_;
  int uses_ = 1;
  at::Tensor adopted_;
  at::Tensor weight_;
  at::Tensor gradient_;
  std::function<void()> on_use_;
};

// A rank's parameters, in the order of their first use. Their addresses never change.
class ParameterSet {
 public:
  // Declares one use by the current layer. A name or a tensor that is known already gives the same
  // Parameter.
  const Parameter& declare(const Placement& placement, const at::Tensor& adopted = {});

  // Later declarations belong to the next layer.
  void end_layer() { ++layer_; }

  // For a model that will not be trained: gives each a zeroed weight of its own, and no gradient.
  void freeze(const at::TensorOptions& options);

  auto begin() { return parameters_.begin(); }
  auto end() { return parameters_.end(); }
  auto begin() const { return parameters_.begin(); }
  auto end() const { return parameters_.end(); }

 private:
  std::deque<Parameter> parameters_;
  int layer_ = 0;
};

}  // namespace braid
