#pragma once

#include <cstdint>
#include <optional>

#include "kernels/activation_kind.h"

namespace braid {

enum class QkNormKind : uint8_t {
  none,
  each_head,  // as in Qwen3
  all_heads,  // as in OLMo 2
};

// How a family computes, where no key of the config says. As they stand, they are Llama's.
struct FamilyTraits {
  Activation activation = Activation::swiglu;  // of a dense MLP
  bool learns_positions = false;               // or else it has RoPE
  bool scales_embeddings = false;              // the look-ups, by sqrt(hidden)
  bool drops_embeddings = true;                // model.dropout applies to them too

  bool layer_norms = false;          // with biases; or else RMSNorm
  bool zero_centered_gains = false;  // a norm multiplies by 1 + its weight
  bool pre_norms = true;             // of each residual branch's input
  bool post_norms = false;           // of its output
  QkNormKind qk_norm = QkNormKind::none;

  bool attention_sinks = false;
  bool gates_attention = false;  // a sigmoid gate for each channel of its output
  bool qkv_bias = false;         // even without attention_bias
  bool output_bias = true;       // with attention_bias
  bool expert_biases = false;    // and the router's
  float swiglu_shift = 0;        // see SwigluForm

  bool sigmoid_routing = false;  // or else softmax
  bool gates_shared_expert = false;

  float gain_offset() const { return zero_centered_gains ? 1 : 0; }
};

// What the `model` keys of these names are if they are null.
struct FamilyDefaults {
  double norm_eps = 1e-6;
  double rope_theta = 1e4;
  std::optional<double> local_rope_theta;  // absent: sliding layers have the others' RoPE
  bool tie_embeddings = false;
  bool attention_bias = false;
  bool mlp_bias = false;
  int64_t sliding_window = 0;
  double attention_soft_cap = 0;
  double logit_soft_cap = 0;
  double swiglu_alpha = 1;
  double swiglu_limit = 0;
  double partial_rotary_factor = 1;
  double balance_loss = 0.01;
  double routing_scale = 1;

  // The last of every so many blocks is not one of sliding_layers or linear_layers; or is one of
  // nope_layers.
  int64_t full_attention_period = 0;
  int64_t nope_period = 0;

  bool slides(int64_t block) const { return !ends_period(block, full_attention_period); }
  bool is_linear(int64_t block) const { return slides(block); }
  bool lacks_rope(int64_t block) const { return ends_period(block, nope_period); }

  static bool ends_period(int64_t block, int64_t period) {
    return period > 0 && (block + 1) % period == 0;
  }
};

}  // namespace braid
