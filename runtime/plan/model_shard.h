#pragma once

#include "runtime/plan/cost/layers.h"

namespace braid {

// What one micro-batch costs in each of a model's layers. Blocks of one kind cost alike.
class LayerCostTable {
 public:
  enum class Kind : uint8_t { embedding, dense, mixture, head };

  LayerCostTable(const std::vector<Kind>& kinds, std::map<Kind, cost::LayerCosts> by_kind)
      : kinds_(kinds), by_kind_(std::move(by_kind)) {}

  int64_t layers() const { return std::ssize(kinds_); }
  const cost::LayerCosts& operator[](int64_t layer) const { return by_kind_.at(kinds_[layer]); }

  // Calls `visit(costs, count)` for each run of like layers among those, in order.
  template <class Visit>
  void for_each_run(Interval layers, const Visit& visit) const {
    for (int64_t begin = layers.begin, end = begin; begin < layers.end; begin = end) {
      while (end < layers.end && kinds_[end] == kinds_[begin]) ++end;
      visit((*this)[begin], end - begin);
    }
  }

  // Of some layers in a row, as one.
  cost::LayerCosts joined(Interval layers) const;

 private:
  const std::vector<Kind>& kinds_;
  std::map<Kind, cost::LayerCosts> by_kind_;
};

// The model as its first tensor rank and expert rank have it. No other has more.
class ModelShard {
 public:
  ModelShard(const Architecture& model, int tensor_ranks, int expert_ranks);

  const std::vector<LayerSpec>& layers() const { return layers_; }

  // The local elements of those layers' parameters that have replicas along `axis`. A tied
  // embedding counts in the first layer alone.
  int64_t elements(Interval layers, Axis axis) const;

  // The result must not outlive this.
  LayerCostTable simulate_layers(const cost::Workload& load, CostSimulator& sim) const;

 private:
  const Architecture& model_;
  std::vector<LayerSpec> layers_;
  std::vector<LayerCostTable::Kind> kinds_;
  EmbeddingSpec embedding_;
  std::map<LayerCostTable::Kind, BlockSpec> blocks_;
  HeadSpec head_;
  std::map<Axis, std::vector<int64_t>> elements_before_;  // each layer, and the end
};

}  // namespace braid
