#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <optional>

#include "parallel/gradient_sink.h"
#include "parallel/pass.h"
#include "parallel/placement.h"

namespace braid {

// This rank's part of one logical tensor. It has no memory until DistributedDataParallel gives it a
// home. Layers ask for the weight and the gradient at each use, and keep neither: the weight may
// still be on its way, or exist only while its layer runs.
class Parameter {
 public:
  // The tensors are of the local shape.
  struct Home {
    std::function<at::Tensor()> weight;
    std::function<at::Tensor()> gradient;
    std::function<void()> finish_use;
    bool is_frozen = false;
  };

  // If `adopted` is defined, it gives the first values and from then on shares the weight's memory.
  Parameter(Placement placement, int layer, at::Tensor adopted);

  const Placement& placement() const { return placement_; }
  const std::vector<int>& layers() const { return layers_; }  // one for each use, ascending
  bool is_adopted() const { return adopted_.defined(); }

  at::Tensor weight() const { return home_.weight(); }

  // A float sum. Each use adds to it in place, and then calls finish_use(), which may start the
  // gradient's reduction.
  at::Tensor gradient() const { return home_.gradient(); }
  void finish_use() const { home_.finish_use(); }

  // If so, what is added to the gradient is thrown away, and had better not be computed.
  bool is_frozen() const { return home_.is_frozen; }

  void bind(Home home) { home_ = std::move(home); }

  // Writes the first values of `range` of the flat local tensor into `values`, which are zeros.
  // Without a seed none are drawn, for weights that will be loaded.
  void initialise(const at::Tensor& values, Interval range, std::optional<uint64_t> seed) const;

 private:
  friend class ParameterSet;

  Placement placement_;
  std::vector<int> layers_;
  at::Tensor adopted_;
  Home home_;
};

// A rank's parameters, in the order of their first use. Their addresses never change.
class ParameterSet {
 public:
  // Declares one use by the current layer. A name or a tensor that is known already gives the same
  // Parameter.
  const Parameter& declare(const Placement& placement, const at::Tensor& adopted = {});

  // Later declarations belong to the next layer.
  void end_layer() { ++layers_; }
  int layers() const { return layers_; }

  // For a model that will not be trained: gives each a zeroed weight of its own.
  void freeze(const at::TensorOptions& options);

  // If it is set, it must be called as each layer begins each pass.
  using Visit = std::function<void(int layer, Pass pass)>;
  const Visit& visit() const { return visit_; }
  void set_visit(Visit visit) { visit_ = std::move(visit); }

  GradientSink& sink() { return sink_; }

  auto begin() { return parameters_.begin(); }
  auto end() { return parameters_.end(); }
  auto begin() const { return parameters_.begin(); }
  auto end() const { return parameters_.end(); }

 private:
  std::deque<Parameter> parameters_;
  int layers_ = 0;
  Visit visit_;
  GradientSink sink_;
};

}  // namespace braid
