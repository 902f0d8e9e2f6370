#include "runtime/hugging_face/key_mappings.h"

namespace braid {
namespace {

// The keys in which the RoPE families differ.
std::vector<KeyMapping> family_key_mappings(Family family) {
  if (family == Family::mixtral) {
    return {{"intermediate_size", "ffn", 14336},
            {"num_key_value_heads", "kv_heads", 8},
            {"max_position_embeddings", "positions", 131072},
            {"num_local_experts", "experts", 8},
            {"num_experts_per_tok", "experts_per_token", 2},
            {"router_aux_loss_coef", "balance_loss", 0.001}};
  }
  if (family == Family::qwen3_moe) {
    return {{"moe_intermediate_size", "ffn", 768},
            {"intermediate_size", "dense_ffn", 6144},
            {"num_key_value_heads", "kv_heads", 4},
            {"max_position_embeddings", "positions", 32768},
            {"attention_bias", "attention_bias", false},
            {"num_experts", "experts", 128},
            {"num_experts_per_tok", "experts_per_token", 8},
            {"router_aux_loss_coef", "balance_loss", 0.001},
            {"norm_topk_prob", "normalize_routing", false},
            {"mlp_only_layers", "dense_layers", Json::array()}};
  }
  const bool llama = family == Family::llama;
  std::vector<KeyMapping> mappings{{"intermediate_size", "ffn", llama ? 11008 : 22016},
                                   {"num_key_value_heads", "kv_heads", llama ? Json() : Json(32)},
                                   {"max_position_embeddings", "positions", llama ? 2048 : 32768}};
  if (family != Family::qwen2) mappings.push_back({"attention_bias", "attention_bias", false});
  if (llama) mappings.push_back({"mlp_bias", "mlp_bias", false});
  return mappings;
}

}  // namespace

const char* class_name_of(Family family) {
  switch (family) {
    case Family::gpt2:
      return "GPT2LMHeadModel";
    case Family::llama:
      return "LlamaForCausalLM";
    case Family::qwen2:
      return "Qwen2ForCausalLM";
    case Family::qwen3:
      return "Qwen3ForCausalLM";
    case Family::mixtral:
      return "MixtralForCausalLM";
    case Family::qwen3_moe:
      break;
  }
  return "Qwen3MoeForCausalLM";
}

std::vector<KeyMapping> key_mappings_of(Family family) {
  if (family == Family::gpt2) {
    return {{"vocab_size", "vocab", 50257},
            {"n_positions", "positions", 1024},
            {"n_embd", "hidden", 768},
            {"n_layer", "layers", 12},
            {"n_head", "heads", 12},
            {"n_inner", "ffn", nullptr},
            {"layer_norm_epsilon", "norm_eps", 1e-5},
            {"resid_pdrop", "dropout", 0.1},
            {"initializer_range", "init_std", 0.02},
            {"tie_word_embeddings", "tie_embeddings", true}};
  }
  const bool mixtral = family == Family::mixtral;
  const bool qwen3_moe = family == Family::qwen3_moe;
  std::vector<KeyMapping> mappings{
      {"vocab_size", "vocab", mixtral || family == Family::llama ? 32000 : 151936},
      {"hidden_size", "hidden", qwen3_moe ? 2048 : 4096},
      {"num_hidden_layers", "layers", qwen3_moe ? 24 : 32},
      {"num_attention_heads", "heads", 32},
      {"head_dim", "head_dim", family == Family::qwen3 ? Json(128) : Json()},
      {"rms_norm_eps", "norm_eps", mixtral ? 1e-5 : 1e-6},
      {"initializer_range", "init_std", 0.02},
      {"tie_word_embeddings", "tie_embeddings", false},
      {"pad_token_id", "pad_token", nullptr}};
  const std::vector<KeyMapping> own = family_key_mappings(family);
  mappings.insert(mappings.end(), own.begin(), own.end());
  return mappings;
}

}  // namespace braid
