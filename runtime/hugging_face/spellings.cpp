#include "runtime/hugging_face/spellings.h"

namespace braid {

const char* class_name_of(Family family) {
  switch (family) {
    case Family::gpt2:
      return "GPT2LMHeadModel";
    case Family::llama:
      return "LlamaForCausalLM";
    case Family::qwen2:
      return "Qwen2ForCausalLM";
    case Family::qwen3:
      break;
  }
  return "Qwen3ForCausalLM";
}

std::vector<Spelling> spellings_of(Family family) {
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
  const bool llama = family == Family::llama;
  std::vector<Spelling> spellings{
      {"vocab_size", "vocab", llama ? 32000 : 151936},
      {"max_position_embeddings", "positions", llama ? 2048 : 32768},
      {"hidden_size", "hidden", 4096},
      {"num_hidden_layers", "layers", 32},
      {"num_attention_heads", "heads", 32},
      {"num_key_value_heads", "kv_heads", llama ? Json() : Json(32)},
      {"head_dim", "head_dim", family == Family::qwen3 ? Json(128) : Json()},
      {"intermediate_size", "ffn", llama ? 11008 : 22016},
      {"rms_norm_eps", "norm_eps", 1e-6},
      {"initializer_range", "init_std", 0.02},
      {"tie_word_embeddings", "tie_embeddings", false},
      {"pad_token_id", "pad_token", nullptr}};
  if (family != Family::qwen2) spellings.push_back({"attention_bias", "attention_bias", false});
  if (llama) spellings.push_back({"mlp_bias", "mlp_bias", false});
  return spellings;
}

}  // namespace braid
