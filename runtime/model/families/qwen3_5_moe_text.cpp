#include "runtime/model/families/family_spec.h"

namespace braid {

FamilySpec qwen3_5_text_family();  // NOLINT(readability-redundant-declaration): in a unity build

FamilySpec qwen3_5_moe_text_family() {
  FamilySpec family = qwen3_5_text_family();
  family.name = "qwen3_5_moe_text";
  family.class_name = "Qwen3_5MoeForCausalLM";
  family.traits.gates_shared_expert = true;
  family.unmap_key("intermediate_size");
  family.map_keys({{"hidden_size", "hidden", 2048},
                   {"num_hidden_layers", "layers", 40},
                   {"num_key_value_heads", "kv_heads", 2},
                   {"moe_intermediate_size", "ffn", 512},
                   {"shared_expert_intermediate_size", "shared_ffn", 512},
                   {"num_experts", "experts", 256},
                   {"num_experts_per_tok", "experts_per_token", 8},
                   {"router_aux_loss_coef", "balance_loss", 0.001}});
  if (family.wrapper) {
    family.wrapper->model_type = "qwen3_5_moe";
    family.wrapper->class_name = "Qwen3_5MoeForConditionalGeneration";
  }
  family.modules["mlp.shared.up"] = {{"mlp.shared.gate", "mlp.shared_expert.gate_proj"},
                                     {"", "mlp.shared_expert.up_proj"}};
  family.modules["mlp.shared.down"] = {{"", "mlp.shared_expert.down_proj"}};
  family.modules["mlp.shared.output_gate"] = {{"", "mlp.shared_expert_gate"}};
  family.peft_converts_experts = false;
  family.forced_split = R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)";
  family.forced_split_notice =
      "the tokenizer is not Qwen3.5's, but transformers 5's AutoTokenizer splits a "
      "qwen3_5_moe_text model's text by Qwen3.5's rules";
  return family;
}

}  // namespace braid
