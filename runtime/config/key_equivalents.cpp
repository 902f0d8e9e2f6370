#include "runtime/config/key_equivalents.h"

#include <array>

#include "utils/text.h"

namespace braid {
namespace {

constexpr auto kMegatronNames = std::to_array<KeyEquivalent>({
    {"num_layers", "model.layers"},
    {"hidden_size", "model.hidden"},
    {"num_attention_heads", "model.heads"},
    {"num_query_groups", "model.kv_heads"},
    {"group_query_attention", "model.kv_heads"},
    {"kv_channels", "model.head_dim"},
    {"ffn_hidden_size", "model.ffn"},
    {"vocab_size", "model.vocab"},
    {"max_position_embeddings", "model.positions"},
    {"hidden_dropout", "model.dropout"},
    {"attention_dropout", "model.dropout, and none inside attention"},
    {"attention_backend", "train.attention"},
    {"init_method_std", "model.init_std"},
    {"norm_epsilon", "model.norm_eps"},
    {"rotary_base", "model.rope_theta"},
    {"untie_embeddings_and_output_weights", "model.tie_embeddings=false"},
    {"swiglu", "model.family"},
    {"normalization", "model.family"},
    {"position_embedding_type", "model.family"},
    {"disable_bias_linear", "model.family"},
    {"num_experts", "model.experts"},
    {"moe_router_topk", "model.experts_per_token"},
    {"moe_aux_loss_coeff", "model.balance_loss, at that value divided by top-k"},
    {"moe_router_num_groups", "model.expert_groups"},
    {"moe_router_group_topk", "model.groups_per_token"},
    {"moe_router_topk_scaling_factor", "model.routing_scale"},
    {"moe_router_bias_update_rate", "model.routing_bias_rate"},
    {"multi_latent_attention", "model.family=deepseek_v3"},
    {"qk_pos_emb_head_dim", "model.rope_head_dim"},
    {"tokenizer_model", "model.tokenizer"},
    {"data_path", "data.train"},
    {"train_data_path", "data.train"},
    {"valid_data_path", "data.validation"},
    {"seq_length", "data.sequence_length"},
    {"reset_attention_mask", "data.isolate_documents=true"},
    {"reset_position_ids", "data.isolate_documents=true"},
    {"iterations_to_skip", "data.skip_steps"},
    {"train_iters", "train.steps"},
    {"train_samples", "train.steps, which counts global batches"},
    {"global_batch_size", "train.global_batch"},
    {"rampup_batch_size", "train.batch_schedule, which counts steps"},
    {"micro_batch_size", "train.micro_batch"},
    {"exit_duration_in_mins", "train.max_minutes"},
    {"bf16", "train.precision=bf16"},
    {"fp16", "train.precision=bf16, which needs no loss scaling"},
    {"fp8_format", "train.precision=fp8"},
    {"recompute_granularity", "train.recompute"},
    {"recompute_activations", "train.recompute=selective"},
    {"use_flash_attn", "train.kernels=fused, which is the default"},
    {"deterministic_mode", "train.deterministic=true"},
    {"eval_interval", "train.eval_every"},
    {"eval_iters", "train.eval_batches"},
    {"adam_beta1", "optimizer.betas"},
    {"adam_beta2", "optimizer.betas"},
    {"adam_eps", "optimizer.eps"},
    {"clip_grad", "optimizer.clip_grad_norm"},
    {"lr_decay_style", "optimizer.schedule"},
    {"lr_warmup_iters", "optimizer.warmup_steps"},
    {"lr_warmup_fraction", "optimizer.warmup_steps"},
    {"lr_decay_iters", "optimizer.decay_steps, which counts back from the last step"},
    {"optimizer_cpu_offload", "optimizer.offload=true"},
    {"exp_avg_dtype", "optimizer.moments"},
    {"exp_avg_sq_dtype", "optimizer.moments"},
    {"use_distributed_optimizer", "optimizer.distributed=true"},
    {"num_distributed_optimizer_instances",
     "optimizer.shard_group, which counts the ranks of one instance"},
    {"use_torch_fsdp2", "optimizer.shard_weights=true"},
    {"tensor_model_parallel_size", "parallel.tensor"},
    {"pipeline_model_parallel_size", "parallel.pipeline"},
    {"context_parallel_size", "parallel.context"},
    {"expert_model_parallel_size", "parallel.expert"},
    {"sequence_parallel", "parallel.sequence=true"},
    {"num_layers_per_virtual_pipeline_stage",
     "parallel.chunks, which counts a stage's chunks, with parallel.schedule=interleaved"},
    {"num_virtual_stages_per_pipeline_rank", "parallel.chunks, with parallel.schedule=interleaved"},
    {"overlap_grad_reduce", "parallel.overlap=true"},
    {"overlap_param_gather", "parallel.overlap=true"},
    {"tp_comm_overlap", "parallel.tensor_overlap=true"},
    {"grad_reduce_in_bf16", "parallel.reduce_dtype=bf16"},
    {"ddp_bucket_size", "parallel.bucket_mib, in MiB"},
    {"save", "output"},
    {"load", "checkpoint.from, though a run resumes from its output by itself"},
    {"pretrained_checkpoint", "checkpoint.from, or model.pretrained"},
    {"finetune", "checkpoint.restore=weights"},
    {"save_interval", "checkpoint.every"},
    {"tensorboard_dir", "output, which has a folder for TensorBoard"},
    {"log_interval", "monitor.log_every"},
    {"log_straggler", "health.straggler.enabled=true"},
    {"straggler_ctrlr_port", "monitor.port"},
    {"check_weight_hash_across_dp_replicas_interval", "health.hash_check_every"},
    {"distributed_timeout_minutes", "health.timeout_s, in seconds"},
});

// The first match wins, so a key comes before its section.
constexpr auto kDeepSpeedNames = std::to_array<KeyEquivalent>({
    {"train_batch_size", "train.global_batch"},
    {"train_micro_batch_size_per_gpu", "train.micro_batch"},
    {"gradient_accumulation_steps",
     "train.global_batch and train.micro_batch, from which it follows"},
    {"gradient_clipping", "optimizer.clip_grad_norm"},
    {"steps_per_print", "monitor.log_every"},
    {"optimizer.type", "optimizer.name"},
    {"optimizer.params.lr", "optimizer.lr"},
    {"optimizer.params.betas", "optimizer.betas"},
    {"optimizer.params.eps", "optimizer.eps"},
    {"optimizer.params.weight_decay", "optimizer.weight_decay"},
    {"scheduler.type", "optimizer.schedule"},
    {"warmup_num_steps", "optimizer.warmup_steps"},
    {"warmup_max_lr", "optimizer.lr"},
    {"total_num_steps", "train.steps"},
    {"bf16.enabled", "train.precision"},
    {"fp16.enabled", "train.precision, whose bf16 needs no loss scaling"},
    {"offload_optimizer", "optimizer.offload=true"},
    {"offload_param", "optimizer.shard_weights=true, and no offloading of weights"},
    {"overlap_comm", "parallel.overlap"},
    {"reduce_bucket_size", "parallel.bucket_mib, in MiB"},
    {"mics_shard_size", "optimizer.shard_group"},
    {"zero_hpz_partition_size", "optimizer.shard_group, which confines the optimizer's shards too"},
    {"zero_optimization",
     "optimizer.distributed for stage 1, and optimizer.shard_weights for stages 2 and 3"},
    {"activation_checkpointing", "train.recompute"},
});

constexpr auto kPeftNames = std::to_array<KeyEquivalent>({
    {"r", "lora.rank"},
    {"lora_r", "lora.rank"},
    {"lora_alpha", "lora.alpha"},
    {"lora_dropout", "lora.dropout"},
    {"use_rslora", "lora.rslora"},
    {"target_modules", "lora.targets"},
    {"lora_target_modules", "lora.targets"},
    {"target_parameters", "lora.targets"},
    {"exclude_modules", "model.freeze"},
    {"layers_to_transform", "model.freeze, for the other layers"},
    {"trainable_token_indices", "model.trainable_tokens"},
    {"load_in_4bit", "lora.base=nf4"},
});

constexpr auto kTrlNames = std::to_array<KeyEquivalent>({
    {"beta", "train.dpo_beta"},
    {"loss_type", "train.dpo_loss_type"},
    {"label_smoothing", "train.dpo_label_smoothing"},
    {"loss_weights", "train.dpo_sft_weight"},
    {"rpo_alpha", "train.dpo_sft_weight"},
    {"max_length", "data.sequence_length"},
    {"ref_model", "the model that the run starts from"},
});

}  // namespace

std::span<const KeyEquivalent> megatron_names() { return kMegatronNames; }
std::span<const KeyEquivalent> deepspeed_names() { return kDeepSpeedNames; }

std::optional<std::string> suggest_equivalent_key(const std::string& name) {
  const std::string plain = replace_all(replace_all(lower_case(name), "--", ""), "-", "_");
  const std::string words = concat('.', plain, '.');
  for (const auto& [trainer, names] :
       {std::pair{"DeepSpeed", deepspeed_names()}, {"Megatron-LM", megatron_names()}}) {
    for (const auto& [theirs, ours] : names) {
      if (words.find(concat('.', theirs, '.')) != std::string::npos)
        return concat("For ", trainer, "'s ", theirs, ", Braid has ", ours,
                      ". docs/from-megatron.md lists them all");
    }
  }
  using Names = std::span<const KeyEquivalent>;
  for (const auto& [library, names] :
       {std::pair{"PEFT", Names(kPeftNames)}, {"TRL", Names(kTrlNames)}}) {
    for (const auto& [theirs, ours] : names) {
      if (words.ends_with(concat('.', theirs, '.')))
        return concat("For ", library, "'s ", theirs, ", Braid has ", ours);
    }
  }
  return {};
}

}  // namespace braid
