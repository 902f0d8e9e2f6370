#include "runtime/model/specs.h"

#include <cmath>
#include <set>

#include "runtime/model/adapted_specs.h"

namespace braid {
namespace {

// A multiply and an add in each of forward, dgrad and wgrad.
double gemm_flops(double weights, bool has_backward, bool is_frozen) {
  const int passes = 1 + (has_backward ? 1 : 0) + (is_frozen ? 0 : 1);
  return 2 * passes * weights;
}

AffineSpec norm_spec(const Architecture& model, const std::string& name) {
  const auto norm_placement = [&](const char* part, WeightInit initial) {
    Placement placement = Placement::replicated(name + part, {model.hidden}, initial);
    placement.sequence_parallel = true;
    return placement;
  };
  return {norm_placement(".weight", unit_gain(model)),
          model.traits.layer_norms ? std::optional(norm_placement(".bias", {})) : std::nullopt};
}

BranchNormSpecs branch_norm_specs(const Architecture& model, const std::string& branch) {
  BranchNormSpecs specs;
  if (model.traits.pre_norms) specs.pre = norm_spec(model, branch + ".norm");
  if (model.traits.post_norms) specs.post = norm_spec(model, branch + ".post_norm");
  return specs;
}

TokenTableSpec token_table(const Architecture& model, const std::string& name, Share tensor) {
  const Placement table =
      vocabulary_placement(name, model.vocab, model.hidden, model.init_std, tensor);
  TokenTableSpec spec{model.tied ? table.tied() : table};
  apply_trainability(model, spec, tensor);
  return spec;
}

std::vector<Placement> placements_of(const std::vector<AffineSpec>& specs) {
  std::vector<Placement> placements;
  for (const AffineSpec& spec : specs) {
    placements.push_back(spec.weight);
    if (spec.bias) placements.push_back(*spec.bias);
    for (const AdapterSpec& adapter : spec.adapters)
      placements.insert(placements.end(), {adapter.a, adapter.b});
  }
  return placements;
}

decltype(BlockSpec::mlp) mlp_spec(const Architecture& model, int64_t index, Share tensor,
                                  Share expert) {
  const std::string name = concat("blocks.", index, ".mlp");
  if (model.has_experts(index)) {
    MoESpec moe =
        moe_spec(name, model.routing,
                 {model.hidden, model.ffn, model.init_std, output_stddev(model),
                  model.traits.expert_biases, model.shared_ffn, model.traits.gates_shared_expert},
                 tensor, expert);
    moe.swiglu = model.expert_swiglu;
    return moe;
  }
  const std::vector<int64_t> sections(is_gated(model.traits.activation) ? 2 : 1, model.dense_ffn);
  return DenseMlpSpec{column_linear_spec(name + ".up", model.hidden, sections, model.init_std,
                                         model.mlp_bias, tensor),
                      row_linear_spec(name + ".down", model.dense_ffn, model.hidden,
                                      output_stddev(model), model.mlp_bias, tensor)};
}

// A router does not count.
double block_flops(const Architecture& model, const LayerSpec& block, int64_t index) {
  double flops = gemm_flops(mixing_multiply_adds(model, index), block.has_backward,
                            /*is_frozen=*/!block.has_backward);
  for (const Placement& parameter : block.parameters) {
    if (parameter.shape.size() < 2 || contains_any(parameter.name, {".router."})) continue;
    int64_t weights = product(parameter.shape);
    if (contains_any(parameter.name, {".experts."}))
      weights = weights / model.routing.experts * model.routing.top_k;
    flops += gemm_flops(static_cast<double>(weights), block.has_backward, parameter.is_frozen);
  }
  return flops;
}

int64_t count_parameters(const Architecture& model, bool Placement::* left_out) {
  int64_t count = 0;
  for (const Placement& parameter : logical_parameters(model))
    count += parameter.*left_out ? 0 : product(parameter.shape);
  return count;
}

}  // namespace

EmbeddingSpec embedding_spec(const Architecture& model, Share tensor) {
  EmbeddingSpec spec{token_table(model, "embedding.tokens", tensor)};
  if (!model.rope) {
    spec.positions = Placement::replicated("embedding.positions", {model.positions, model.hidden},
                                           {0, model.init_std});
    apply_trainability(model, *spec.positions);
  }
  return spec;
}

BlockSpec block_spec(const Architecture& model, int64_t index, Share tensor, Share expert) {
  const std::string name = concat("blocks.", index);
  BlockSpec spec{name, branch_norm_specs(model, name + ".attention"),
                 attention_parameters(model, index, name + ".attention", tensor),
                 branch_norm_specs(model, name + ".mlp"), mlp_spec(model, index, tensor, expert)};
  apply_trainability(model, spec, tensor, expert);
  return spec;
}

HeadSpec head_spec(const Architecture& model, Share tensor) {
  HeadSpec spec{norm_spec(model, "head.norm"),
                token_table(model, model.tied ? "embedding.tokens" : "head.output", tensor)};
  apply_trainability(model, spec.norm);
  return spec;
}

std::vector<AffineSpec> parts_of(const BlockSpec& block) {
  std::vector<AffineSpec> parts;
  const auto add = [&](std::initializer_list<std::optional<AffineSpec>> more) {
    for (const std::optional<AffineSpec>& part : more) {
      if (part) parts.push_back(*part);
    }
  };
  add({block.attention_norms.pre});
  AttentionParameters attention = block.attention;
  for (AffineSpec* part : parts_of(attention)) parts.push_back(std::move(*part));
  add({block.attention_norms.post, block.mlp_norms.pre});
  if (const auto* const dense = std::get_if<DenseMlpSpec>(&block.mlp))
    add({dense->up, dense->down});
  if (const auto* const moe = std::get_if<MoESpec>(&block.mlp)) {
    const auto bias = [&](Placement MoEBiases::* which) {
      return moe->biases ? std::optional((*moe->biases).*which) : std::nullopt;
    };
    add({AffineSpec{moe->router, bias(&MoEBiases::router), moe->router_adapters},
         AffineSpec{moe->up, bias(&MoEBiases::up), moe->up_adapters},
         AffineSpec{moe->down, bias(&MoEBiases::down), moe->down_adapters}});
    if (moe->shared) add({moe->shared->up, moe->shared->down, moe->shared->gate});
  }
  add({block.mlp_norms.post});
  return parts;
}

std::vector<LayerSpec> layer_specs(const Architecture& model, Share tensor, Share expert) {
  const std::vector<int64_t> stream{model.sequence_length, model.hidden};
  std::vector<LayerSpec> layers;
  const auto add = [&](const std::string& name, const Shape& output,
                       const std::vector<AffineSpec>& parts) -> LayerSpec& {
    LayerSpec layer{name, output, 0, placements_of(parts)};
    layer.has_backward = (!layers.empty() && layers.back().has_backward) ||
                         !std::ranges::all_of(layer.parameters, &Placement::is_frozen);
    return layers.emplace_back(std::move(layer));
  };
  const EmbeddingSpec embedding = embedding_spec(model, tensor);
  std::vector<AffineSpec> tables{{embedding.tokens.table, embedding.tokens.rows}};
  if (embedding.positions) tables.push_back({*embedding.positions});
  add("embedding", stream, tables);
  for (int64_t i = 0; i < model.layers; ++i) {
    const BlockSpec block = block_spec(model, i, tensor, expert);
    LayerSpec& layer = add(block.name, stream, parts_of(block));
    layer.flops_per_token = block_flops(model, layer, i);
    if (const auto* const moe = std::get_if<MoESpec>(&block.mlp)) {
      layer.experts = moe->routing.experts;
      layer.routing_bias = moe->routing_bias;
      layer.routing_bias_rate = moe->routing.bias_rate;
    }
  }
  const auto [norm, output] = head_spec(model, tensor);
  add("head", {}, {norm, {output.table, output.rows}}).flops_per_token =
      gemm_flops(static_cast<double>(model.hidden * round_up(model.vocab, kVocabularyAlignment)),
                 /*has_backward=*/true, output.table.is_frozen);
  return layers;
}

std::vector<Placement> logical_parameters(const Architecture& model) {
  std::set<std::string> seen;
  std::vector<Placement> parameters;
  for (const LayerSpec& layer : layer_specs(model, {})) {
    for (const Placement& parameter : layer.parameters) {
      if (seen.insert(parameter.name).second) parameters.push_back(parameter);
    }
  }
  return parameters;
}

std::vector<Placement> logical_state(const Architecture& model) {
  std::vector<Placement> state = logical_parameters(model);
  for (const LayerSpec& layer : layer_specs(model, {})) {
    if (layer.routing_bias) state.push_back(*layer.routing_bias);
  }
  return state;
}

int64_t parameter_count(const Architecture& model) {
  return count_parameters(model, &Placement::is_adapter);
}

int64_t trained_parameter_count(const Architecture& model) {
  return count_parameters(model, &Placement::is_frozen);
}

double flops_per_token(const std::vector<LayerSpec>& layers) {
  double flops = 0;
  for (const LayerSpec& layer : layers) flops += layer.flops_per_token;
  return flops;
}

}  // namespace braid
