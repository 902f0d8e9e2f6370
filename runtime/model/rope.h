#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid {

enum class RopeType : uint8_t { linear, llama3, yarn };

// In RopeType's order.
inline std::vector<std::string> rope_type_names() { return {"linear", "llama3", "yarn"}; }

// transformers' rope_scaling: divides some or all frequencies by `factor`, for a longer context.
// Each type reads only its own fields.
struct RopeScaling {
  RopeType type = RopeType::linear;
  double factor = 1;
  int64_t original_positions = 0;  // llama3 and yarn
  double low_freq_factor = 1;      // llama3
  double high_freq_factor = 4;
  double beta_fast = 32;  // yarn
  double beta_slow = 1;
  std::optional<double> attention_factor;
  bool truncate = true;
};

// Rotary position embeddings (RoPE).
struct Rope {
  double theta;
  std::optional<RopeScaling> scaling;

  // Radians per position, for each pair of a head's channels.
  std::vector<double> frequencies(int64_t head_size) const;

  // What the cosines and sines are multiplied by.
  double mscale() const;
};

// YaRN's attention factor for a context `factor` times as long.
double yarn_mscale(double factor, double weight = 1);

}  // namespace braid
