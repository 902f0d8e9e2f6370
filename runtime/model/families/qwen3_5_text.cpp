#include "runtime/model/families/family_spec.h"

namespace braid {

FamilySpec qwen3_5_text_family() {
  FamilySpec family = decoder_family("qwen3_5_text", "Qwen3_5ForCausalLM");
  family.traits = {
      .zero_centered_gains = true, .qk_norm = QkNormKind::each_head, .gates_attention = true};
  family.defaults = {.partial_rotary_factor = 0.25, .full_attention_period = 4};
  family.map_keys({{"vocab_size", "vocab", 248320},
                   {"intermediate_size", "ffn", 12288},
                   {"num_attention_heads", "heads", 16},
                   {"num_key_value_heads", "kv_heads", 4},
                   {"head_dim", "head_dim", 256},
                   {"max_position_embeddings", "positions", 32768},
                   {"attention_bias", "attention_bias", false},
                   {"partial_rotary_factor", "partial_rotary_factor", 0.25},
                   {"linear_num_key_heads", "linear_key_heads", 16},
                   {"linear_num_value_heads", "linear_value_heads", 32},
                   {"linear_key_head_dim", "linear_key_dim", 128},
                   {"linear_value_head_dim", "linear_value_dim", 128},
                   {"linear_conv_kernel_dim", "linear_conv_size", 4}});
  family.fixed_keys.push_back({"attn_output_gate", {true}});
  family.normalize = [](HubConfig& config) {
    if (!config.value("layer_types").is_null()) return;
    const int64_t period = config.positive_integer("full_attention_interval", 4);
    config.json["layer_types"] = config.by_layer([&](int64_t layer) {
      return (layer + 1) % period == 0 ? "full_attention" : "linear_attention";
    });
  };
  family.wrapper = {.model_type = "qwen3_5",
                    .class_name = "Qwen3_5ForConditionalGeneration",
                    .older_prefix = "model.language_model.",
                    .prefix = "model.language_model.",
                    .carried = {"visual"}};
  family.mtp_module = "mtp";

  ModuleTable& modules = family.modules;
  modules["attention.deltanet.qkvz"] = {
      {.own_name = "attention.deltanet.qkv", .name = "linear_attn.in_proj_qkv", .sections = 3},
      {"attention.deltanet.z", "linear_attn.in_proj_z"}};
  modules["attention.deltanet.gates"] = {{"attention.deltanet.b", "linear_attn.in_proj_b"},
                                         {"attention.deltanet.a", "linear_attn.in_proj_a"}};
  modules["attention.deltanet.conv"] = {{"", "linear_attn.conv1d"}};
  modules["attention.deltanet.a_log"] = {{"", "linear_attn.A_log", /*is_tensor=*/true}};
  modules["attention.deltanet.dt_bias"] = {{"", "linear_attn.dt_bias", /*is_tensor=*/true}};
  modules["attention.deltanet.norm"] = {{"", "linear_attn.norm"}};
  modules["attention.deltanet.output"] = {{"", "linear_attn.out_proj"}};
  return family;
}

}  // namespace braid
