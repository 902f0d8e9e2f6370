#include "runtime/model/specs.h"

#include <cmath>
#include <set>

namespace braid {
namespace {

// A multiply and an add, once forward and twice backward.
constexpr double kFlopsPerWeight = 6;

AffineSpec norm_spec(const Architecture& model, const std::string& name) {
  AffineSpec spec{Placement::replicated(name + ".weight", {model.hidden}, {.mean = 1})};
  if (model.layer_norms) spec.bias = Placement::replicated(name + ".bias", {model.hidden}, {});
  return spec;
}

// Every tensor rank has the weight, and gets the gradient of its own heads.
AffineSpec head_norm_spec(const Architecture& model, const std::string& name, Share tensor) {
  const AffineSpec spec{Placement::replicated(name + ".weight", {model.head_dim}, {.mean = 1})};
  return tensor.count > 1 ? spec.summed_over_tensor() : spec;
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
  if (block.head_norms)
    parts.insert(parts.end(), {block.head_norms->queries, block.head_norms->keys});
  parts.insert(parts.end(), {block.attention_output, block.mlp_norm, block.up, block.down});
  return placements_of(parts);
}

// Causal attention counts as half of the square.
double block_flops(const Architecture& model) {
  const int64_t queries = model.heads * model.head_dim;
  const int64_t keys = model.kv_heads * model.head_dim;
  const int64_t weights = model.hidden * (2 * (queries + keys) + (model.gated ? 3 : 2) * model.ffn);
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

BlockSpec block_spec(const Architecture& model, int64_t index, Share tensor) {
  const std::string name = concat("blocks.", index);
  const int64_t queries = model.heads * model.head_dim;
  const int64_t keys = model.kv_heads * model.head_dim;
  const auto column = [&](const char* part, const std::vector<int64_t>& sections, bool bias) {
    return column_linear_spec(name + part, model.hidden, sections, model.init_std, bias, tensor);
  };
  const auto row = [&](const char* part, int64_t inputs, bool bias) {
    const double deviation = model.init_std / std::sqrt(2 * static_cast<double>(model.layers));
    return row_linear_spec(name + part, inputs, model.hidden, deviation, bias, tensor);
  };
  BlockSpec spec{
      .name = name,
      .attention_norm = norm_spec(model, name + ".attention.norm"),
      .qkv = column(".attention.qkv", {queries, keys, keys}, model.qkv_bias),
      .attention_output = row(".attention.output", queries, model.attention_output_bias),
      .mlp_norm = norm_spec(model, name + ".mlp.norm"),
      .up = column(".mlp.up", std::vector<int64_t>(model.gated ? 2 : 1, model.ffn), model.mlp_bias),
      .down = row(".mlp.down", model.ffn, model.mlp_bias)};
  if (model.head_norms) {
    spec.head_norms = {head_norm_spec(model, name + ".attention.query_norm", tensor),
                       head_norm_spec(model, name + ".attention.key_norm", tensor)};
  }
  return spec;
}

HeadSpec head_spec(const Architecture& model, Share tensor) {
  return {norm_spec(model, "head.norm"), model.tied ? embedding_spec(model, tensor).tokens
                                                    : token_table(model, "head.output", tensor)};
}

std::vector<LayerSpec> layer_specs(const Architecture& model, Share tensor) {
  const std::vector<int64_t> stream{model.sequence_length, model.hidden};
  const EmbeddingSpec embedding = embedding_spec(model, tensor);
  std::vector<LayerSpec> layers{
      {"embedding", stream, 0, placements_of({AffineSpec{embedding.tokens, embedding.positions}})}};
  for (int64_t i = 0; i < model.layers; ++i) {
    const BlockSpec block = block_spec(model, i, tensor);
    layers.push_back({block.name, stream, block_flops(model), block_placements(block)});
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
