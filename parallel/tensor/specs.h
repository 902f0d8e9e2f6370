#pragma once

#include <optional>

#include "parallel/placement.h"

// How the tensor-parallel layers place their parameters. Matrices are [outputs, inputs].
namespace braid {

// The parameters of a linear layer or a norm.
struct AffineSpec {
  Placement weight;
  std::optional<Placement> bias;
};

// The outputs are split. They come in `sections`, each of which is split by itself.
AffineSpec column_linear_spec(const std::string& name, int64_t inputs,
                              const std::vector<int64_t>& sections, double stddev, bool has_bias,
                              Share tensor);

// The inputs are split.
AffineSpec row_linear_spec(const std::string& name, int64_t inputs, int64_t outputs, double stddev,
                           bool has_bias, Share tensor);

// Products are much slower unless a shard's rows are a multiple of this.
inline constexpr int64_t kVocabularyAlignment = 64;

// Logits exist for this many tokens at a time. Fewer slow the products, and more only take memory.
constexpr int64_t loss_chunk_rows(bool on_gpu) { return on_gpu ? 8192 : 1024; }

// [vocabulary, hidden], with the tokens split as evenly as they go and each shard padded.
Placement vocabulary_placement(const std::string& name, int64_t vocabulary, int64_t hidden,
                               double stddev, Share tensor);

}  // namespace braid
