#include "runtime/model/adapted_specs.h"

namespace braid {
namespace {

// The rows of a target, in a weight whose matrices repeat for each of `experts`.
Interval rows_of_target(const Trainability::Target& target, const Placement& weight,
                        int64_t experts) {
  if (!target.matrix) return {0, weight.shape.front() / experts};
  const auto [first, end] = target.sections;
  return {first > 0 ? weight.matrix_ends.at(first - 1) : 0, weight.matrix_ends.at(end - 1)};
}

// Returns the adapters that `make` gives for the weight's targets, if it is frozen.
template <class Make>
std::vector<AdapterSpec> adapt(const Architecture& model, Placement& weight, const Make& make) {
  apply_trainability(model, weight);
  if (!weight.is_frozen) return {};
  weight.is_nf4 = model.trainability.config().lora.base == LoraBase::nf4;
  std::vector<AdapterSpec> adapters;
  for (const Trainability::Target& target : model.trainability.targets_in(weight.name))
    adapters.push_back(make(target));
  return adapters;
}

void adapt_linear(const Architecture& model, AffineSpec& linear) {
  Placement& weight = linear.weight;
  if (linear.bias) apply_trainability(model, *linear.bias);
  linear.adapters = adapt(model, weight, [&](const Trainability::Target& target) {
    if (weight.split_dimension > 0) return row_adapter_spec(target.options, weight);
    const Interval rows = rows_of_target(target, weight, 1);
    return weight.has_tensor_copies() ? replicated_adapter_spec(target.options, weight, rows)
                                      : column_adapter_spec(target.options, weight, rows);
  });
  // NF4's blocks run on through what transformers holds as one matrix, as GPT-2's QKV.
  if (weight.is_nf4 && model.trainability.spellings_of(weight.name).size() == 1)
    weight.matrix_ends.clear();
}

void adapt_moe(const Architecture& model, MoESpec& moe, Share tensor, Share expert) {
  using Target = Trainability::Target;
  moe.router_adapters = adapt(model, moe.router, [&](const Target& target) {
    return router_adapter_spec(target.options, moe);
  });
  if (moe.biases) {
    for (Placement* bias : {&moe.biases->router, &moe.biases->up, &moe.biases->down})
      apply_trainability(model, *bias);
  }
  moe.router.is_nf4 = false;  // it is small, and rounding it would reroute tokens
  moe.up_adapters = adapt(model, moe.up, [&](const Target& target) {
    const Interval rows = rows_of_target(target, moe.up, moe.routing.experts);
    return expert_up_adapter_spec(target.options, moe, rows, tensor, expert);
  });
  moe.down_adapters = adapt(model, moe.down, [&](const Target& target) {
    return expert_down_adapter_spec(target.options, moe, tensor, expert);
  });
  if (!moe.shared) return;
  auto& [up, down, gate] = *moe.shared;
  for (AffineSpec* linear : {&up, &down, gate ? &*gate : nullptr}) {
    if (linear == nullptr) continue;
    adapt_linear(model, *linear);
    sum_replicas_over_tensor(*linear, tensor);
  }
}

}  // namespace

void apply_trainability(const Architecture& model, Placement& parameter) {
  parameter.is_frozen = model.trainability.is_frozen(parameter.name);
}

void apply_trainability(const Architecture& model, AffineSpec& norm) {
  apply_trainability(model, norm.weight);
  if (norm.bias) apply_trainability(model, *norm.bias);
}

void apply_trainability(const Architecture& model, TokenTableSpec& table, Share tensor) {
  apply_trainability(model, table.table);
  const std::vector<int64_t>& tokens = model.trainability.config().trainable_tokens;
  // The vocabulary may grow only when the job opens its data.
  const auto end = std::ranges::lower_bound(tokens, model.vocab);
  if (table.table.is_frozen && end != tokens.begin())
    table.train_rows({tokens.begin(), end}, tensor);
}

void apply_trainability(const Architecture& model, BlockSpec& block, Share tensor, Share expert) {
  for (std::optional<AffineSpec>* vectors :
       {&block.attention_norms.pre, &block.attention_norms.post, &block.mlp_norms.pre,
        &block.mlp_norms.post}) {
    if (*vectors) apply_trainability(model, **vectors);
  }
  for (AffineSpec* part : parts_of(block.attention))
    part->weight.shape.size() == 2 ? adapt_linear(model, *part) : apply_trainability(model, *part);
  if (auto* const moe = std::get_if<MoESpec>(&block.mlp))
    return adapt_moe(model, *moe, tensor, expert);
  auto& [up, down] = std::get<DenseMlpSpec>(block.mlp);
  adapt_linear(model, up);
  adapt_linear(model, down);
}

std::vector<AdaptedWeight> block_linears(const Architecture& model) {
  std::vector<AdaptedWeight> linears;
  for (int64_t i = 0; i < model.layers; ++i) {
    for (const AffineSpec& part : parts_of(block_spec(model, i, {}))) {
      if (part.weight.shape.size() == 2) linears.push_back({part.weight, part.adapters});
    }
  }
  return linears;
}

std::vector<TokenTableSpec> token_tables(const Architecture& model) {
  std::vector tables{embedding_spec(model, {}).tokens};
  if (!model.tied) tables.push_back(head_spec(model, {}).output);
  return tables;
}

}  // namespace braid
