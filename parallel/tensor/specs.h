#pragma once

#include <optional>

#include "parallel/lora_spec.h"

// The Placements of the tensor-parallel layers. Matrices are [outputs, inputs].
namespace braid {

// The parameters of a linear layer or a norm.
struct AffineSpec {
  Placement weight;
  std::optional<Placement> bias;
  std::vector<AdapterSpec> adapters;  // of one scale, in the order of their rows
};

// Splits the outputs, each of `sections` separately.
AffineSpec column_linear_spec(const std::string& name, int64_t inputs,
                              const std::vector<int64_t>& sections, double stddev, bool has_bias,
                              Share tensor);

// Splits the inputs.
AffineSpec row_linear_spec(const std::string& name, int64_t inputs, int64_t outputs, double stddev,
                           bool has_bias, Share tensor);

// Is not split. Like a norm, it works on the SequenceParallelRegion.
AffineSpec replicated_linear_spec(const std::string& name, int64_t inputs,
                                  const std::vector<int64_t>& sections, double stddev,
                                  bool has_bias);

// For a layer that sees all the tokens and gives a partial sum: what is replicated of it has a
// partial gradient on each tensor rank, with sequence parallelism or without.
void sum_replicas_over_tensor(AffineSpec& linear, Share tensor);

// Both factors are replicated.
AdapterSpec replicated_adapter_spec(const LoraOptions& options, const Placement& weight,
                                    Interval rows);

// For some whole sections of a column-parallel weight. B is split as they are, and A replicated.
AdapterSpec column_adapter_spec(const LoraOptions& options, const Placement& weight, Interval rows);

// A is split as the weight is, and B replicated.
AdapterSpec row_adapter_spec(const LoraOptions& options, const Placement& weight);

// GEMMs are much slower unless a shard's rows are a multiple of this.
inline constexpr int64_t kVocabularyAlignment = 64;

// Tokens in each chunk of logits. Fewer slow the GEMMs, and more only take memory.
constexpr int64_t loss_chunk_rows(bool on_gpu) { return on_gpu ? 8192 : 1024; }

// [vocabulary, hidden], with the rows split as evenly as possible and each shard padded.
Placement vocabulary_placement(const std::string& name, int64_t vocabulary, int64_t hidden,
                               double stddev, Share tensor);

// An embedding table or the LM head. If it is frozen, `rows` may replace those of some tokens.
struct TokenTableSpec {
  Placement table;
  std::optional<Placement> rows;  // [tokens, hidden]
  std::vector<int64_t> tokens;    // ascending

  // Trains those tokens' rows apart from the table.
  void train_rows(std::vector<int64_t> ids, Share tensor);
};

}  // namespace braid
