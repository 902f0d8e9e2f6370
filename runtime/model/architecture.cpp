#include "runtime/model/architecture.h"

#include "utils/integers.h"

namespace braid {

Architecture::Architecture(const ModelConfig& config, int64_t tokens_per_sample)
    : layers(config.layers),
      hidden(config.hidden),
      heads(config.heads),
      kv_heads(config.kv_heads.value_or(heads)),
      head_dim(config.head_dim.value_or(hidden / heads)),
      vocab(config.vocab),
      sequence_length(tokens_per_sample),
      positions(config.positions.value_or(tokens_per_sample)),
      dropout(config.dropout),
      init_std(config.init_std),
      pad_token(config.pad_token) {
  if (config.family == Family::gpt2) {
    ffn = config.ffn.value_or(4 * hidden);
    norm_eps = config.norm_eps.value_or(1e-5);
    tied = config.tie_embeddings.value_or(true);
    layer_norms = qkv_bias = attention_output_bias = mlp_bias = true;
    return;
  }
  ffn = config.ffn.value_or(round_up(divide_up(8 * hidden, 3), 256));
  norm_eps = config.norm_eps.value_or(1e-6);
  tied = config.tie_embeddings.value_or(false);
  rope = {config.rope_theta.value_or(10000), config.rope_scaling};
  gated = true;
  head_norms = config.family == Family::qwen3;
  attention_output_bias = config.attention_bias.value_or(false);
  qkv_bias = attention_output_bias || config.family == Family::qwen2;
  mlp_bias = config.mlp_bias.value_or(false);
}

}  // namespace braid
