#include "runtime/model/families/family_spec.h"

namespace braid {

FamilySpec gpt_oss_family() {
  FamilySpec family = decoder_family("gpt_oss", "GptOssForCausalLM");
  family.traits = {.attention_sinks = true, .expert_biases = true, .swiglu_shift = 1};
  family.defaults = {.norm_eps = 1e-5,
                     .rope_theta = 1.5e5,
                     .attention_bias = true,
                     .sliding_window = 128,
                     .swiglu_alpha = 1.702,
                     .swiglu_limit = 7,
                     .full_attention_period = 2};
  family.sliding_layers = SlidingLayers::chosen;
  family.map_keys({{"vocab_size", "vocab", 201088},
                   {"hidden_size", "hidden", 2880},
                   {"num_hidden_layers", "layers", 36},
                   {"num_attention_heads", "heads", 64},
                   {"num_key_value_heads", "kv_heads", 8},
                   {"head_dim", "head_dim", 64},
                   {"intermediate_size", "ffn", 2880},
                   {"rms_norm_eps", "norm_eps", 1e-5},
                   {"max_position_embeddings", "positions", 131072},
                   {"attention_bias", "attention_bias", true},
                   {"num_local_experts", "experts", 128},
                   {.theirs = "num_experts", .ours = "experts", .is_alias = true},
                   {"num_experts_per_tok", "experts_per_token", 4},
                   {"router_aux_loss_coef", "balance_loss", 0.001},
                   {"swiglu_alpha", "swiglu_alpha", 1.702},
                   {"swiglu_limit", "swiglu_limit", 7}});
  family.fixed_keys.clear();  // transformers does not read its hidden_act
  family.normalize = [](HubConfig& config) {
    if (!config.value("rope_parameters").is_null() || !config.value("rope_scaling").is_null())
      return;
    if (config.is_from_transformers_4() && config.json.contains("rope_scaling")) return;  // none
    config.json["rope_scaling"] = {{"rope_type", "yarn"},
                                   {"factor", 32},
                                   {"truncate", false},
                                   {"original_max_position_embeddings", 4096}};
  };
  family.modules["attention.sinks"] = {{"", "self_attn.sinks", /*is_tensor=*/true}};
  family.modules["mlp.router"] = {{"", "mlp.router"}};
  family.modules["mlp.experts.up"] = {{"", "mlp.experts.gate_up_proj", /*is_tensor=*/true}};
  family.modules["mlp.experts.down"] = {{"", "mlp.experts.down_proj", /*is_tensor=*/true}};
  family.interleaves_experts = true;
  family.peft_converts_experts = false;
  return family;
}

}  // namespace braid
