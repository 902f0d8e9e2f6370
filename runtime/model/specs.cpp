#include "runtime/model/specs.h"

#include <cmath>
#include <set>

namespace braid {
namespace {

// A multiply and an add, once forward and twice backward.
constexpr double kFlopsPerWeight = 6;

AffineSpec norm_spec(const Architecture& model, const std::string& name) {
  AffineSpec spec{Placement::replicated(name + ".weight", {model.hidden}, {.mean = 1})};
  if (model.biases) spec.bias = Placement::replicated(name + ".bias", {model.hidden}, {});
  return spec;
}

Placement token_table(const Architecture& model, const std::string& name, Share tensor) {
  return vocabulary_placement(name, model.vocab, model.hidden, model.init_std, tensor);
}

std::vector<Placement> placements_of(std::initializer_list<AffineSpec> specs) {
  std::vector<Placement> placements;
  for (const AffineSpec& spec : specs) {
    placements.push_back(spec.weight);
    if (spec.bias) placements.push_back(*spec.bias);
  }
  return placements;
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
  if (!model.rope_theta) {
    spec.positions = Placement::replicated(
        "embedding.positions", {model.sequence_length, model.hidden}, {0, model.init_std});
  }
  return spec;
}

BlockSpec block_spec(const Architecture& model, int64_t index, Share tensor) {
  const std::string name = concat("blocks.", index);
  const int64_t queries = model.heads * model.head_dim;
  const int64_t keys = model.kv_heads * model.head_dim;
  const auto column = [&](const char* part, const std::vector<int64_t>& sections) {
    return column_linear_spec(name + part, model.hidden, sections, model.init_std, model.biases,
                              tensor);
  };
  const auto row = [&](const char* part, int64_t inputs) {
    const double deviation = model.init_std / std::sqrt(2 * static_cast<double>(model.layers));
    return row_linear_spec(name + part, inputs, model.hidden, deviation, model.biases, tensor);
  };
  return {.name = name,
          .attention_norm = norm_spec(model, name + ".attention.norm"),
          .qkv = column(".attention.qkv", {queries, keys, keys}),
          .attention_output = row(".attention.output", queries),
          .mlp_norm = norm_spec(model, name + ".mlp.norm"),
          .up = column(".mlp.up", std::vector<int64_t>(model.gated ? 2 : 1, model.ffn)),
          .down = row(".mlp.down", model.ffn)};
}

HeadSpec head_spec(const Architecture& model, Share tensor) {
  return {norm_spec(model, "head.norm"), model.tied ? embedding_spec(model, tensor).tokens
                                                    : token_table(model, "head.output", tensor)};
}

std::vector<LayerSpec> layer_specs(const Architecture& model, Share tensor) {
  const std::vector<int64_t> stream{model.sequence_length, model.hidden};
  const EmbeddingSpec embedding = embedding_spec(model, tensor);
  std::vector<LayerSpec> layers{
      {"embedding", stream, 0, placements_of({{embedding.tokens, embedding.positions}})}};
  for (int64_t i = 0; i < model.layers; ++i) {
    const BlockSpec block = block_spec(model, i, tensor);
    layers.push_back({block.name, stream, block_flops(model),
                      placements_of({block.attention_norm, block.qkv, block.attention_output,
                                     block.mlp_norm, block.up, block.down})});
  }
  const HeadSpec head = head_spec(model, tensor);
  const int64_t head_weights = model.hidden * round_up(model.vocab, kVocabularyAlignment);
  layers.push_back({"head",
                    {},
                    kFlopsPerWeight * static_cast<double>(head_weights),
                    placements_of({head.norm, {head.output}})});
  return layers;
}

int64_t parameter_count(const std::vector<LayerSpec>& layers) {
  std::set<std::string> seen;
  int64_t count = 0;
  for (const LayerSpec& layer : layers) {
    for (const Placement& parameter : layer.parameters) {
      if (seen.insert(parameter.name).second) count += product(parameter.shape);
    }
  }
  return count;
}

double flops_per_token(const std::vector<LayerSpec>& layers) {
  double flops = 0;
  for (const LayerSpec& layer : layers) flops += layer.flops_per_token;
  return flops;
}

}  // namespace braid
