#include "runtime/model/specs.h"

#include <cmath>
#include <set>

namespace braid {
namespace {

// A multiply and an add, once forward and twice backward.
constexpr double kFlopsPerWeight = 6;

AffineSpec norm_spec(const Architecture& model, const std::string& name) {
  const auto norm_placement = [&](const char* part, NormalInit initial) {
    Placement placement = Placement::replicated(name + part, {model.hidden}, initial);
    placement.sequence_parallel = true;
    return placement;
  };
  return {norm_placement(".weight", {.mean = 1}),
          model.layer_norms ? std::optional(norm_placement(".bias", {})) : std::nullopt};
}

// Replicated over tensor ranks, each of which gets the gradient from its own heads.
AffineSpec qk_norm_spec(const Architecture& model, const std::string& name, Share tensor) {
  const Placement weight = Placement::replicated(name + ".weight", {model.head_dim}, {.mean = 1});
  return {tensor.count > 1 ? weight.summed_over_tensor() : weight};
}

Placement token_table(const Architecture& model, const std::string& name, Share tensor) {
  return vocabulary_placement(name, model.vocab, model.hidden, model.init_std, tensor);
}

std::vector<Placement> placements_of(const std::vector<AffineSpec>& specs) {
  std::vector<Placement> placements;
  for (const AffineSpec& spec : specs) {
    placements.push_back(spec.weight);
    if (spec.bias) placements.push_back(*spec.bias);
  }
  return placements;
}

std::vector<Placement> block_placements(const BlockSpec& block) {
  std::vector parts{block.attention_norm, block.qkv};
  if (block.qk_norm) parts.insert(parts.end(), {block.qk_norm->queries, block.qk_norm->keys});
  parts.insert(parts.end(), {block.attention_output, block.mlp_norm});
  if (const auto* const dense = std::get_if<DenseMlpSpec>(&block.mlp))
    parts.insert(parts.end(), {dense->up, dense->down});
  if (const auto* const moe = std::get_if<MoESpec>(&block.mlp))
    parts.insert(parts.end(), {{moe->router}, {moe->up}, {moe->down}});
  return placements_of(parts);
}

// For the projections into the residual stream: GPT-2's scaled initialisation.
double output_stddev(const Architecture& model) {
  return model.init_std / std::sqrt(2 * static_cast<double>(model.layers));
}

decltype(BlockSpec::mlp) mlp_spec(const Architecture& model, int64_t index, Share tensor,
                                  Share expert) {
  const std::string name = concat("blocks.", index, ".mlp");
  if (model.has_experts(index)) {
    return moe_spec(name, model.routing,
                    {model.hidden, model.ffn, model.init_std, output_stddev(model)}, tensor,
                    expert);
  }
  const std::vector<int64_t> sections(model.gated ? 2 : 1, model.dense_ffn);
  return DenseMlpSpec{column_linear_spec(name + ".up", model.hidden, sections, model.init_std,
                                         model.mlp_bias, tensor),
                      row_linear_spec(name + ".down", model.dense_ffn, model.hidden,
                                      output_stddev(model), model.mlp_bias, tensor)};
}

// Causal attention counts as half of the square.
double block_flops(const Architecture& model, int64_t index) {
  const int64_t queries = model.heads * model.head_dim;
  const int64_t keys = model.kv_heads * model.head_dim;
  const int64_t weights =
      model.hidden * (2 * (queries + keys) + (model.gated ? 3 : 2) * model.active_ffn(index));
  return kFlopsPerWeight * static_cast<double>(weights + model.sequence_length * queries);
}

}  // namespace

EmbeddingSpec embedding_spec(const Architecture& model, Share tensor) {
  const Placement tokens = token_table(model, "embedding.tokens", tensor);
  EmbeddingSpec spec{model.tied ? tokens.tied() : tokens};
  if (!model.rope) {
    spec.positions = Placement::replicated("embedding.positions", {model.positions, model.hidden},
                                           {0, model.init_std});
  }
  return spec;
}

BlockSpec block_spec(const Architecture& model, int64_t index, Share tensor, Share expert) {
  const std::string name = concat("blocks.", index);
  const int64_t queries = model.heads * model.head_dim;
  const int64_t keys = model.kv_heads * model.head_dim;
  BlockSpec spec{
      .name = name,
      .attention_norm = norm_spec(model, name + ".attention.norm"),
      .qkv = column_linear_spec(name + ".attention.qkv", model.hidden, {queries, keys, keys},
                                model.init_std, model.qkv_bias, tensor),
      .attention_output =
          row_linear_spec(name + ".attention.output", queries, model.hidden, output_stddev(model),
                          model.attention_output_bias, tensor),
      .mlp_norm = norm_spec(model, name + ".mlp.norm"),
      .mlp = mlp_spec(model, index, tensor, expert)};
  if (model.qk_norm) {
    spec.qk_norm = {qk_norm_spec(model, name + ".attention.query_norm", tensor),
                    qk_norm_spec(model, name + ".attention.key_norm", tensor)};
  }
  return spec;
}

HeadSpec head_spec(const Architecture& model, Share tensor) {
  return {norm_spec(model, "head.norm"), model.tied ? embedding_spec(model, tensor).tokens
                                                    : token_table(model, "head.output", tensor)};
}

std::vector<LayerSpec> layer_specs(const Architecture& model, Share tensor, Share expert) {
  const std::vector<int64_t> stream{model.sequence_length, model.hidden};
  const EmbeddingSpec embedding = embedding_spec(model, tensor);
  std::vector<LayerSpec> layers{
      {"embedding", stream, 0, placements_of({AffineSpec{embedding.tokens, embedding.positions}})}};
  for (int64_t i = 0; i < model.layers; ++i) {
    const BlockSpec block = block_spec(model, i, tensor, expert);
    layers.push_back({block.name, stream, block_flops(model, i), block_placements(block),
                      model.has_experts(i) ? model.routing.experts : 0});
  }
  const HeadSpec head = head_spec(model, tensor);
  const int64_t head_weights = model.hidden * round_up(model.vocab, kVocabularyAlignment);
  layers.push_back({"head",
                    {},
                    kFlopsPerWeight * static_cast<double>(head_weights),
                    placements_of({head.norm, AffineSpec{head.output}})});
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

int64_t parameter_count(const Architecture& model) {
  int64_t count = 0;
  for (const Placement& parameter : logical_parameters(model)) count += product(parameter.shape);
  return count;
}

double flops_per_token(const std::vector<LayerSpec>& layers) {
  double flops = 0;
  for (const LayerSpec& layer : layers) flops += layer.flops_per_token;
  return flops;
}

}  // namespace braid
