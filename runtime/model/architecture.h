#pragma once

#include <cstdint>
#include <optional>

namespace braid {

enum class Family : uint8_t { gpt2, llama };

// As the user gave it. What is absent is the family's usual.
struct ModelConfig {
  Family family = Family::llama;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t vocab = 256;
  double dropout = 0;
  double init_std = 0.02;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_dim;
  std::optional<int64_t> ffn;
  std::optional<bool> tie_embeddings;
  std::optional<double> norm_eps;
  std::optional<double> rope_theta;
};

// A model with every choice made. This is the one place that knows the families: the layers know
// only these traits.
struct Architecture {
  Architecture(const ModelConfig& config, int64_t tokens_per_sample);

  int64_t layers;
  int64_t hidden;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t ffn = 0;
  int64_t vocab;
  int64_t sequence_length;
  double dropout;
  double init_std;
  double norm_eps = 0;
  std::optional<double> rope_theta;  // absent: positions are a learned table
  bool tied = false;
  bool gated = false;   // SwiGLU, or else GELU
  bool biases = false;  // in every linear layer; and the norms are LayerNorm, or else RMSNorm
};

}  // namespace braid
