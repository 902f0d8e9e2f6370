#pragma once

#include "tests/support/process.h"

namespace braid::test {

// A key, and the values that the pairwise test gives it besides leaving it out. After a value, each
// behind a space, come the overrides without which it is refused or idle. @ is the test's folder.
using OptionLevels = std::vector<std::pair<std::string, Words>>;

inline OptionLevels model_levels() {
  const std::string moe = " model.family=qwen3_moe model.experts=4";
  const std::string gemma = " model.family=gemma3_text model.sliding_window=5";
  const std::string oss = " model.family=gpt_oss model.experts=4 model.sliding_window=5";
  const std::string latent = " model.family=deepseek_v3 model.experts=4";
  const std::string hybrid = " model.family=qwen3_5_text";
  const std::string stretch = R"(","factor":2,"original_max_position_embeddings":8})";
  return {
      {"model.pretrained", {"@/model"}},
      {"model.config", {"@/model/config.json"}},
      {"model.tokenizer", {"@/model"}},
      {"model.family",
       {"gpt2", "qwen2", "qwen3", "mixtral model.experts=4", "qwen3_moe model.experts=4", "olmo2"}},
      {"model.layers", {"3"}},
      {"model.hidden", {"64"}},
      {"model.heads", {"4"}},
      {"model.vocab", {"259"}},
      {"model.dropout", {"0.1"}},
      {"model.init_std", {"0.05"}},
      {"model.kv_heads", {"1"}},
      {"model.head_dim", {"32"}},
      {"model.ffn", {"96"}},
      {"model.tie_embeddings", {"true"}},
      {"model.norm_eps", {"1e-4"}},
      {"model.rope_theta", {"500"}},
      {"model.rope_scaling",
       {R"({"rope_type":"linear","factor":2})", R"({"rope_type":"llama3)" + stretch,
        R"({"rope_type":"yarn)" + stretch}},
      {"model.local_rope_theta", {"50" + gemma}},
      {"model.local_rope_scaling", {R"({"rope_type":"linear","factor":2})" + gemma}},
      {"model.partial_rotary_factor", {"0.5 model.family=phi3"}},
      {"model.nope_layers", {"[0] model.family=smollm3"}},
      {"model.sliding_window", {"5 model.family=mistral"}},
      {"model.sliding_layers", {"[1]" + gemma}},
      {"model.query_pre_attn_scalar", {"9" + gemma}},
      {"model.attention_soft_cap", {"1 model.family=gemma2"}},
      {"model.logit_soft_cap", {"2" + gemma}},
      {"model.swiglu_alpha", {"2" + oss}},
      {"model.swiglu_limit", {"0.5" + oss}},
      {"model.positions", {"64"}},
      {"model.attention_bias", {"true"}},
      {"model.qk_norm", {"true model.family=glm4_moe model.experts=4"}},
      {"model.kv_lora_rank", {"32" + latent}},
      {"model.q_lora_rank", {"16" + latent}},
      {"model.rope_head_dim", {"16" + latent}},
      {"model.value_head_dim", {"32" + latent}},
      {"model.rope_interleave", {"false" + latent}},
      {"model.mscale_all_dim", {"1" + latent}},
      {"model.linear_layers", {"[0]" + hybrid}},
      {"model.linear_key_heads", {"2" + hybrid}},
      {"model.linear_value_heads", {"8" + hybrid}},
      {"model.linear_key_dim", {"8" + hybrid}},
      {"model.linear_value_dim", {"32" + hybrid}},
      {"model.linear_conv_size", {"2" + hybrid}},
      {"model.shared_experts", {"2" + latent}},
      {"model.shared_ffn", {"32 model.family=qwen3_5_moe_text model.experts=4"}},
      {"model.expert_groups", {"2" + latent}},
      {"model.groups_per_token", {"1 model.expert_groups=2" + latent}},
      {"model.routing_scale", {"1.5" + latent}},
      {"model.routing_bias_rate", {"0.01" + latent}},
      {"model.mlp_bias", {"true"}},
      {"model.pad_token", {"46"}},
      {"model.end_of_text", {"32"}},
      {"model.experts", {"2" + moe}},
      {"model.experts_per_token", {"1" + moe}},
      {"model.balance_loss", {"0.1" + moe}},
      {"model.normalize_routing", {"false" + moe}},
      {"model.dense_layers", {"[0]" + moe}},
      {"model.dense_ffn", {"32 model.dense_layers=[0]" + moe}}};
}

inline OptionLevels tuning_levels() {
  const std::string lora = " lora.rank=4";
  return {{"model.freeze", {"embedding,blocks.0"}},
          {"model.trainable_tokens", {"[32,101] model.freeze=embedding"}},
          {"lora.rank", {"4"}},
          {"lora.alpha", {"8" + lora}},
          {"lora.rslora", {"true" + lora}},
          {"lora.dropout", {"0.1" + lora}},
          {"lora.targets", {"attention" + lora}},
          {"lora.modules_to_save", {"norm,lm_head" + lora}},
          {"lora.gate_up_factor",
           {"2 lora.targets=gate_up_proj model.family=qwen3_moe model.experts=4" + lora}},
          {"lora.base", {"nf4" + lora}},
          {"lora.from", {"@/adapter"}}};
}

inline OptionLevels loss_levels() {
  const std::string pairs = " data.train=@/pairs.jsonl model.tokenizer=@/model data.end_of_text=.";
  const std::string dpo = " train.loss=dpo" + pairs;
  return {{"train.loss", {"dpo" + pairs}},
          {"train.dpo_beta", {"0.5" + dpo}},
          {"train.dpo_loss_type", {"ipo" + dpo, "robust" + dpo}},
          {"train.dpo_label_smoothing", {"0.1" + dpo}},
          {"train.dpo_sft_weight", {"0.5" + dpo}}};
}

inline OptionLevels run_levels() {
  return {{"output", {"@/é"}},
          {"data.train",
           {"@/masked", R"([{"path":"@/corpus.txt","weight":2},{"path":"@/pair","weight":1}])"}},
          {"data.validation", {R"(["@/pair","@/corpus.txt"])"}},
          {"data.split", {"100,0"}},
          {"data.sequence_length", {"32"}},
          {"data.packing", {"stream", "whole data.train=@/pair"}},
          {"data.shuffle", {"false"}},
          {"data.isolate_documents", {"true data.train=@/pair"}},
          {"data.skip_steps", {"[2]"}},
          {"data.chat_template", {"chatml model.tokenizer=@/model data.end_of_text=."}},
          {"data.special_tokens", {"<|new|> model.tokenizer=@/model data.end_of_text=."}},
          {"data.end_of_text", {". model.tokenizer=@/model"}},
          {"data.skip_bad_records", {"true"}},
          {"data.cache", {"@/é-cache"}},
          {"train.steps", {"5"}},
          {"train.epochs", {"0.25"}},
          {"train.global_batch", {"16"}},
          {"train.batch_schedule", {R"({"step":3,"global_batch":24})"}},
          {"train.max_minutes", {"60"}},
          {"train.micro_batch", {"2"}},
          {"train.z_loss", {"1e-2"}},
          {"train.seed", {"7"}},
          {"train.device", {"auto"}},
          {"train.precision", {"bf16", "fp8 train.kernels=reference"}},
          {"train.fp8_experts", {"true"}},
          {"train.recompute", {"selective", "full"}},
          {"train.deterministic", {"true"}},
          {"train.kernels", {"reference"}},
          {"train.attention", {"cudnn", "flash", "reference"}},
          {"train.cuda_graphs", {"false"}},
          {"train.hardware", {"h100"}},
          {"train.eval_every", {"2"}},
          {"train.eval_samples", {"5"}},
          {"train.eval_batches", {"2"}},
          {"optimizer.name", {"muon"}},
          {"optimizer.groups", {R"({"params":"blocks","lr_factor":0.5,"weight_decay":0.2})"}},
          {"optimizer.moments", {"bf16"}},
          {"optimizer.offload", {"true"}},
          {"optimizer.lr", {"1e-3"}},
          {"optimizer.min_lr", {"1e-4"}},
          {"optimizer.betas", {"[0.8,0.9]"}},
          {"optimizer.eps", {"1e-2"}},
          {"optimizer.weight_decay", {"0"}},
          {"optimizer.clip_grad_norm", {"0"}},
          {"optimizer.schedule", {"constant", "linear", "wsd"}},
          {"optimizer.warmup_steps", {"2"}},
          {"optimizer.decay_steps", {"2"}},
          {"checkpoint.every", {"2"}},
          {"checkpoint.every_minutes", {"1e-6"}},
          {"checkpoint.snapshot_seconds", {"0", "1e-6"}},
          {"checkpoint.keep", {"1"}},
          {"checkpoint.keep_every", {"3"}},
          {"checkpoint.from", {"@/trunk"}},
          {"checkpoint.restore", {"weights checkpoint.from=@/trunk"}},
          {"health.timeout_s", {"0"}},
          {"health.hash_check_every", {"1"}},
          {"health.straggler.enabled", {"false"}},
          {"health.drill", {R"({"fault":"slow","rank":0,"step":2,"ms":1})"}},
          {"monitor.host", {"localhost"}},
          {"monitor.port", {"null"}},
          {"monitor.log_every", {"1"}},
          {"monitor.trace_steps", {"[2]"}},
          {"monitor.trace_ranks", {"[0] monitor.trace_steps=[2]"}}};
}

// "replicas" is no key: it multiplies the ranks.
inline OptionLevels layout_levels() {
  const std::string stages = " parallel.pipeline=2";
  const std::string islands = " islands.count=2 islands.start_step=1";
  return {
      {"replicas", {"2"}},
      {"parallel", {"auto"}},
      {"optimizer.distributed", {"false replicas=2"}},
      {"optimizer.shard_weights", {"true replicas=2"}},
      {"optimizer.shard_group", {"1 replicas=2", "2 replicas=4"}},
      {"parallel.tensor", {"2"}},
      {"parallel.pipeline", {"2"}},
      {"parallel.context", {"2"}},
      {"parallel.expert", {"2 replicas=2 model.family=qwen3_moe model.experts=4"}},
      {"parallel.sequence", {"true parallel.tensor=2"}},
      {"parallel.schedule", {"gpipe" + stages, "interleaved" + stages, "zero-bubble" + stages}},
      {"parallel.chunks", {"2 parallel.schedule=interleaved" + stages}},
      {"parallel.overlap", {"false"}},
      {"parallel.tensor_overlap", {"true parallel.tensor=2"}},
      {"parallel.reduce_dtype", {"bf16 replicas=2"}},
      {"parallel.bucket_mib", {"0"}},
      {"parallel.partition", {"uniform" + stages, "[2,0]" + stages}},
      {"islands.count", {"2" + islands}},
      {"islands.sync_every", {"2" + islands}},
      {"islands.outer_lr", {"1" + islands}},
      {"islands.outer_momentum", {"0" + islands}},
      {"islands.start_step", {"0" + islands}},
      {"islands.compression", {"float16" + islands, "uniform8" + islands, "quantile8" + islands}},
      {"islands.shares", {"[1,0]" + islands}}};
}

}  // namespace braid::test
