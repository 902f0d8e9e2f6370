#include "runtime/plan/model_shard.h"

#include <set>

#include "utils/partition.h"

namespace braid {

cost::LayerCosts LayerCostTable::joined(Interval layers) const {
  cost::LayerCosts all{};
  for_each_run(layers, [&](const cost::LayerCosts& each, int64_t count) {
    all.forward.then(each.forward, count);
    all.backward = Cost().then(each.backward, count).then(all.backward);
    all.wgrad = Cost().then(each.wgrad, count).then(all.wgrad);
    all.fp8_weights += count * each.fp8_weights;
    for (const auto& [name, bytes] : each.scratch)
      all.scratch[name] = std::max(all.scratch[name], bytes);
  });
  return all;
}

ModelShard::ModelShard(const Architecture& model, int tensor_ranks, int expert_ranks)
    : model_(model),
      layers_(layer_specs(model, {0, tensor_ranks}, {0, expert_ranks})),
      kinds_{LayerCostTable::Kind::embedding},
      embedding_(embedding_spec(model, {0, tensor_ranks})),
      head_(head_spec(model, {0, tensor_ranks})) {
  using enum LayerCostTable::Kind;
  for (int64_t block = 0; block < model.layers; ++block) {
    kinds_.push_back(model.has_experts(block) ? mixture : dense);
    if (!blocks_.contains(kinds_.back()))
      blocks_[kinds_.back()] = block_spec(model, block, {0, tensor_ranks}, {0, expert_ranks});
  }
  kinds_.push_back(head);

  for (const Axis axis : {Axis::data, Axis::expert_data})
    elements_before_[axis].resize(layers_.size() + 1);
  std::set<std::string> seen;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    for (const Placement& parameter : layers_[layer].parameters) {
      if (seen.insert(parameter.name).second)
        elements_before_[parameter.replicated_over][layer + 1] += product(parameter.local_shape());
    }
  }
  for (auto& [axis, elements] : elements_before_) elements = prefix_sum_inc(std::move(elements));
}

int64_t ModelShard::elements(Interval layers, Axis axis) const {
  const std::vector<int64_t>& before = elements_before_.at(axis);
  return before[layers.end] - before[layers.begin];
}

LayerCostTable ModelShard::simulate_layers(const cost::Workload& load, CostSimulator& sim) const {
  cost::RankSimulator rank(sim, load);
  std::map<LayerCostTable::Kind, cost::LayerCosts> by_kind;
  by_kind[LayerCostTable::Kind::embedding] = cost::run_embedding(model_, embedding_, rank);
  for (const auto& [kind, block] : blocks_) by_kind[kind] = cost::run_block(model_, block, rank);
  by_kind[LayerCostTable::Kind::head] = cost::run_head(head_, rank);
  return {kinds_, std::move(by_kind)};
}

}  // namespace braid
