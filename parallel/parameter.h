#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <optional>

#include "parallel/pass.h"
#include "parallel/placement.h"
#include "parallel/wgrad_store.h"

namespace braid {

// This rank's shard of one logical tensor. It has no memory until DistributedDataParallel binds it.
// Layers call weight() and gradient() at each use, and keep neither: the weight's all-gather may be
// in flight, and under FSDP it exists only while its layer runs. In NF4 each call dequantises.
class Parameter {
 public:
  // The tensors are of the local shape. A frozen parameter has only `weight`.
  struct Storage {
    std::function<at::Tensor()> weight;
    std::function<at::Tensor()> gradient;
    std::function<void()> mark_grad_ready;
  };

  // `adopted`, a module's tensor if defined, gives the initial values and then aliases weight().
  Parameter(Placement placement, int layer, at::Tensor adopted);

  const Placement& placement() const { return placement_; }
  const std::vector<int>& layers() const { return layers_; }  // one for each use, ascending
  bool is_adopted() const { return adopted_.defined(); }

  at::Tensor weight() const { return storage_.weight(); }

  // The float accumulator, Megatron's main_grad. Each use adds to it in place, and then calls
  // mark_grad_ready(), which may start its reduction. Undefined if it is frozen.
  at::Tensor gradient() const { return is_frozen() ? at::Tensor() : storage_.gradient(); }
  void mark_grad_ready() const {
    if (!is_frozen()) storage_.mark_grad_ready();
  }

  // Both at once, unless it is frozen.
  void add_gradient(const at::Tensor& term) const;

  bool is_frozen() const { return placement_.is_frozen; }

  void bind(Storage storage) { storage_ = std::move(storage); }

  // Initialises the zeroed `values`, which are `range` of the flat local tensor. Without a seed it
  // draws nothing, for weights that will be loaded.
  void initialise(const at::Tensor& values, Interval range, std::optional<uint64_t> seed) const;

 private:
  friend class ParameterSet;

  Placement placement_;
  std::vector<int> layers_;
  at::Tensor adopted_;
  Storage storage_;
};

// A rank's parameters, in the order of their first use. Their addresses never change. Iterating
// gives the trained ones, so buckets, norms and the optimizer never see the frozen.
class ParameterSet {
 public:
  // For inference, all are frozen.
  enum class Use : uint8_t { training, inference };
  explicit ParameterSet(Use use = Use::training) : use_(use) {}

  // Declares one use by the current layer. A known name or tensor gives the same Parameter.
  const Parameter& declare(Placement placement, const at::Tensor& adopted = {});

  // A buffer, in PyTorch's sense: state that has no gradient. See FloatBuffers.
  const Parameter& declare_buffer(Placement placement);

  // Later declarations belong to the next layer.
  void end_layer() { ++layers_; }
  int layers() const { return layers_; }

  std::deque<Parameter>& frozen() { return frozen_; }
  const std::deque<Parameter>& frozen() const { return frozen_; }

  std::deque<Parameter>& buffers() { return buffers_; }
  const std::deque<Parameter>& buffers() const { return buffers_; }

  // FSDP's hooks: both are set, or neither.
  struct PassHooks {
    std::function<void(std::vector<ChunkPass>)> before_schedule;  // gets its passes, in order
    std::function<void(int layer, Pass pass)> before_layer;
  };
  const PassHooks& pass_hooks() const { return pass_hooks_; }
  void set_pass_hooks(PassHooks hooks) { pass_hooks_ = std::move(hooks); }

  WgradStore& wgrad_store() { return wgrad_store_; }

  auto begin() { return trained_.begin(); }
  auto end() { return trained_.end(); }
  auto begin() const { return trained_.begin(); }
  auto end() const { return trained_.end(); }

 private:
  Use use_;
  std::deque<Parameter> trained_;
  std::deque<Parameter> frozen_;
  std::deque<Parameter> buffers_;
  int layers_ = 0;
  PassHooks pass_hooks_;
  WgradStore wgrad_store_;
};

}  // namespace braid
