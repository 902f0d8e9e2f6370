#include "runtime/model/families/family_spec.h"

namespace braid {

// NOLINTNEXTLINE(readability-redundant-declaration): only in a unity build
FamilySpec deepseek_moe_family(std::string name, std::string class_name);

FamilySpec glm4_moe_family() {
  FamilySpec family = deepseek_moe_family("glm4_moe", "Glm4MoeForCausalLM");
  family.traits.output_bias = false;
  family.defaults.norm_eps = 1e-5;
  family.defaults.partial_rotary_factor = 0.5;
  family.map_keys({{"vocab_size", "vocab", 151552},
                   {"num_hidden_layers", "layers", 46},
                   {"num_attention_heads", "heads", 96},
                   {"num_key_value_heads", "kv_heads", 8},
                   {"max_position_embeddings", "positions", 131072},
                   {"rms_norm_eps", "norm_eps", 1e-5},
                   {"partial_rotary_factor", "partial_rotary_factor", 0.5},
                   {"use_qk_norm", "qk_norm", false},
                   {"moe_intermediate_size", "ffn", 1408},
                   {"intermediate_size", "dense_ffn", 10944},
                   {"n_routed_experts", "experts", 128},
                   {"n_group", "expert_groups", 1},
                   {"topk_group", "groups_per_token", 1},
                   {"routed_scaling_factor", "routing_scale", 1},
                   {"first_k_dense_replace", "dense_layers", 1}});
  return family;
}

}  // namespace braid
