#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/deltanet/delta_heads.h"
#include "parallel/expert/specs.h"
#include "runtime/model/attention_spec.h"
#include "runtime/model/trainability.h"

namespace braid {

// The config's `model` and `lora` sections. An absent value takes the family's default.
struct ModelConfig {
  Family family{"llama"};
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
  std::optional<RopeScaling> rope_scaling;
  std::optional<int64_t> positions;
  std::optional<bool> attention_bias;
  std::optional<bool> mlp_bias;
  std::optional<int64_t> pad_token;
  std::optional<int64_t> end_of_text;

  std::optional<int64_t> sliding_window;               // 0: none
  std::optional<std::vector<int64_t>> sliding_layers;  // these two ascend
  std::optional<std::vector<int64_t>> nope_layers;
  std::optional<double> local_rope_theta;
  std::optional<RopeScaling> local_rope_scaling;
  std::optional<double> partial_rotary_factor;
  std::optional<int64_t> query_pre_attn_scalar;
  std::optional<double> attention_soft_cap;  // these two: 0 is none
  std::optional<double> logit_soft_cap;
  std::optional<double> swiglu_alpha;
  std::optional<double> swiglu_limit;
  std::optional<bool> qk_norm;

  // Latent attention. Its head_dim is the part of a query and a key that has no RoPE.
  std::optional<int64_t> q_lora_rank;  // 0: none
  std::optional<int64_t> kv_lora_rank;
  std::optional<int64_t> rope_head_dim;
  std::optional<int64_t> value_head_dim;
  std::optional<bool> rope_interleave;
  std::optional<double> mscale_all_dim;

  // Gated DeltaNet.
  std::optional<std::vector<int64_t>> linear_layers;  // ascending
  std::optional<int64_t> linear_key_heads;
  std::optional<int64_t> linear_value_heads;
  std::optional<int64_t> linear_key_dim;
  std::optional<int64_t> linear_value_dim;
  std::optional<int64_t> linear_conv_size;

  int64_t experts = 0;
  int64_t experts_per_token = 2;
  std::optional<double> balance_loss;
  std::optional<bool> normalize_routing;
  std::vector<int64_t> dense_layers;  // ascending
  std::optional<int64_t> dense_ffn;
  std::optional<int64_t> shared_experts;  // a family has this or the next
  std::optional<int64_t> shared_ffn;
  std::optional<int64_t> expert_groups;
  std::optional<int64_t> groups_per_token;
  std::optional<double> routing_scale;
  std::optional<double> routing_bias_rate;

  // Hugging Face folders.
  std::optional<std::string> pretrained;
  std::optional<std::string> config;
  std::optional<std::string> tokenizer;

  TuningConfig tuning;

  // The same model with everything trained, and so without adapters.
  ModelConfig untuned() const {
    ModelConfig plain = *this;
    plain.tuning = {};
    return plain;
  }
};

// Multi-head latent attention (MLA), as in DeepSeek-V2.
struct LatentShape {
  int64_t q_rank;  // 0: the queries have no latent
  int64_t kv_rank;
  int64_t rope_size;  // of a head's query and key; all heads share that part of the key
  int64_t value_size;
  bool interleaves;  // RoPE pairs channels 2j and 2j + 1
};

struct DeltaNetShape {
  DeltaHeads heads;
  int64_t taps;  // of its convolution
};

// A ModelConfig with all defaults resolved. Layers and the planner read this, and know no family.
struct Architecture {
  Architecture(const ModelConfig& config, int64_t tokens_per_sample);

  bool has_experts(int64_t block) const;
  bool slides(int64_t block) const;
  bool is_linear(int64_t block) const;

  // These three are of the blocks that are not linear.
  AttentionSpec attention(int64_t block) const;
  GqaHeads attention_heads() const;
  // What a Rope's fraction is of.
  int64_t rotary_size() const { return latent ? latent->rope_size : head_dim; }

  // What FP8 GEMMs have on the sides that tensor ranks split, with words for each.
  std::vector<std::pair<const char*, int64_t>> split_widths() const;

  int64_t layers;
  int64_t hidden;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t ffn;         // in an MoE block, each expert's
  int64_t dense_ffn;   // of the blocks without experts
  int64_t shared_ffn;  // 0: no shared expert
  int64_t vocab;
  int64_t sequence_length;
  int64_t positions;  // the longest context
  double dropout;
  double init_std;
  FamilyTraits traits;
  double norm_eps;
  std::optional<int64_t> pad_token;  // its embedding row gets no gradient from look-ups
  bool tied;
  bool qkv_bias;
  bool attention_output_bias;
  bool mlp_bias;
  double logit_soft_cap;

  // What attention() makes each block's spec of.
  std::optional<Rope> rope;        // absent: positions are a learned table
  std::optional<Rope> local_rope;  // the sliding layers'
  int64_t sliding_window;
  std::vector<int64_t> sliding_layers;  // empty without a window
  std::vector<int64_t> nope_layers;
  std::optional<double> attention_scale;
  double attention_soft_cap;
  QkNormKind qk_norm;
  std::optional<LatentShape> latent;

  DeltaNetShape deltanet;  // of the linear layers, if there are any
  std::vector<int64_t> linear_layers;

  SwigluForm expert_swiglu;
  Routing routing;
  std::vector<int64_t> dense_layers;
  Trainability trainability;
};

}  // namespace braid
