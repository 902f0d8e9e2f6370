#include "runtime/config/keys.h"

#include <algorithm>
#include <limits>

#include "runtime/config/data_entries.h"
#include "runtime/config/key_makers.h"
#include "runtime/config/object_keys.h"

namespace braid {
namespace {

using namespace value_types;  // NOLINT(google-build-using-namespace): the table's vocabulary

constexpr Integer kSeed{0, std::numeric_limits<int64_t>::max()};
constexpr Real kBelowHalf{"from 0 to less than 0.5", 0, 0.5, [](double x) { return x < 0.5; }};

std::vector<Key> data_keys(DataConfig& data) {
  return {
      required(key("data.train", data.train, TrainingEntries{},
                   "Text, records or tokens: a [file, a prefix or a glob](data.md#files), or a "
                   "list of them, optionally [weighted](data.md#order)")),
      key("data.validation", data.validation, ValidationEntries{},
          "[Validation sets](data.md#validation), each reported separately. They replace "
          "`data.split`."),
      key("data.split", data.split, Proportions{},
          "Each source's training and validation proportions. `\"100,0\"`: no validation. A third "
          "part is left unread."),
      key("data.sequence_length", data.sequence_length, kWidth, "Tokens per sample"),
      nullable("data.packing", data.packing, Choice<Packing>{{"stream", "whole"}},
               "`stream`, or `whole`, which [never cuts a document](data.md#samples). `null`: "
               "`whole` for data with a loss mask."),
      key("data.shuffle", data.shuffle, Flag{},
          "`false`: samples come in order, and a stream's sample *k* starts at token *k* × "
          "`sequence_length`"),
      nullable("data.isolate_documents", data.isolate_documents, Flag{},
               "Attention and positions restart at each document. `null`: `true` for data with a "
               "loss mask."),
      key("data.skip_steps", data.skip_steps, Integers{kStepCount},
          "Steps whose batches are skipped, such as those behind a [loss "
          "spike](failures.md#loss-spikes). Later batches move up."),
      nullable("data.chat_template", data.chat_template, Path{"a Jinja file, chatml or plain"},
               "For [raw data](data.md#raw-data), in place of the tokenizer's template: a Jinja "
               "file, a `.json` with a `chat_template`, `chatml` or `plain`"),
      key("data.special_tokens", data.special_tokens, Texts{},
          "For raw data: tokens to add to the tokenizer. The model [grows](data.md#tokenizers)."),
      nullable(
          "data.end_of_text", data.end_of_text, Text{"a token's text"},
          "For raw data: the token that follows each text. `null`: the tokenizer's `eos_token`."),
      key("data.skip_bad_records", data.skip_bad_records, Flag{},
          "For raw data: skip and count invalid records"),
      nullable(
          "data.cache", data.cache, Path{"a folder"},
          "The tokenized data cache. `null`: `braid/data` in `$XDG_CACHE_HOME` or `~/.cache`."),
  };
}

std::vector<Key> increase_keys(BatchIncrease& increase) {
  return {required(key("step", increase.step, Integer{2, kMaxSteps}, "The first step with it")),
          required(key("global_batch", increase.global_batch, kWidth, "Samples per step"))};
}

std::vector<Key> train_keys(TrainConfig& train) {
  return {
      key("train.steps", train.steps, IntegerOrNull{kStepCount},
          "Optimizer steps. A run needs this key or `train.epochs`."),
      nullable("train.epochs", train.epochs, kPositive,
               "In place of `train.steps`: [passes over the data](data.md#order), such as 2.5. "
               "Either on the command line replaces the other in the file."),
      required(key("train.global_batch", train.global_batch, kWidth,
                   "Samples per step, over all ranks")),
      key("train.batch_schedule", train.batch_schedule,
          ObjectList<BatchIncrease>{
              "train.batch_schedule", "entry", increase_keys,
              R"(a list of increases, as '[{"step": 1000, "global_batch": 512}]')"},
          "[Raises the global batch](optimizers.md#ramping-up-the-batch) at given steps"),
      nullable(
          "train.max_minutes", train.max_minutes, kPositive,
          "Time limit: the job [saves and exits](checkpoints.md#stopping) by then, with status 75"),
      key("train.micro_batch", train.micro_batch, kWidth,
          "Samples per forward pass. It changes speed and memory, and not the result."),
      choice("train.loss", train.loss.kind, {"next_token", "dpo"},
             "`dpo`: [preference tuning](preference-tuning.md), in which a sample is a pair"),
      key("train.dpo_beta", train.loss.dpo.beta, kPositive,
          "DPO's β. A higher one keeps the model nearer to its reference."),
      choice("train.dpo_loss_type", train.loss.dpo.loss_type, {"sigmoid", "ipo", "robust"},
             "The [loss of a pair](preference-tuning.md#the-loss), as TRL's `loss_type`"),
      key("train.dpo_label_smoothing", train.loss.dpo.label_smoothing, kBelowHalf,
          "The share of pairs whose labels are taken to be flipped"),
      key("train.dpo_sft_weight", train.loss.dpo.sft_weight, kNotNegative,
          "Adds the next-token loss of the chosen answers, with this weight"),
      key("train.z_loss", train.z_loss, kNotNegative,
          "The coefficient of the [z-loss](optimizers.md#the-z-loss), such as 1e-4"),
      key("train.seed", train.seed, kSeed, "Seeds initialization, dropout and shuffling"),
      choice("train.device", train.device, {"auto", "cpu", "cuda"},
             "`auto` takes a GPU if there is one"),
      choice("train.precision", train.precision, {"auto", "fp32", "bf16", "fp8"},
             "`auto` is bf16 on a GPU and fp32 on a CPU. Master weights and gradients are "
             "always fp32, also in [FP8](speed.md#fp8)."),
      key("train.fp8_experts", train.fp8_experts, Flag{},
          "With `fp8`, the [experts' GEMMs](experts.md#speed) are in FP8 too. Needs Hopper."),
      choice("train.recompute", train.recompute, {"none", "selective", "full"},
             "[Activation recomputation](parallelism.md#recomputation), or checkpointing"),
      key("train.deterministic", train.deterministic, Flag{},
          "On a GPU, makes a run repeat bit for bit: attention takes flash's slower, deterministic "
          "backward in place of cuDNN's, and [GEMMs are not autotuned](speed.md#gemms). "
          "On a CPU a run always repeats."),
      choice("train.kernels", train.kernels, {"fused", "reference"},
             "`reference`: plain LibTorch operations, to rule out the fused kernels and cuDNN"),
      choice("train.attention", train.attention, {"auto", "cudnn", "flash", "reference"},
             "The [attention back end](speed.md#attention) to try first on a GPU. `reference` is "
             "unfused on a CPU too."),
      key("train.cuda_graphs", train.cuda_graphs, Flag{},
          "Replays forward and backward as [CUDA graphs](speed.md#cuda-graphs)"),
      nullable("train.hardware", train.hardware, Path{"a hardware profile's name or file"},
               "The [hardware profile](planning.md#hardware-profiles), by name or file, for "
               "`\"parallel\": \"auto\"` and the warning that a layout will not fit. `null`: the "
               "nearest shipped one, with the device's own memory."),
      key("train.eval_every", train.eval_every, kStepCountOrZero,
          "Steps between evaluations; 0: only at the end"),
      nullable("train.eval_samples", train.eval_samples, kStepCount,
               "Samples in an [evaluation](data.md#validation), or all of a set if that is less. "
               "`null`: 512."),
      nullable("train.eval_batches", train.eval_batches, kStepCount,
               "In place of `train.eval_samples`: that many global batches, as in Megatron"),
  };
}

std::vector<Key> group_keys(ParamGroup& group) {
  return {
      required(key("params", group.params, NamePatterns{}, "Patterns of its parameters' names")),
      key("lr_factor", group.lr_factor, kNotNegative, "Multiplies the learning rate"),
      nullable("weight_decay", group.weight_decay, kNotNegative,
               "For all of its parameters, vectors too")};
}

std::vector<Key> optimizer_keys(OptimizerConfig& optimizer) {
  return {
      choice("optimizer.name", optimizer.name, {"adamw", "muon"},
             "Adam with decoupled weight decay, or [Muon](optimizers.md#muon) on the blocks' "
             "matrices and AdamW on the rest"),
      key("optimizer.lr", optimizer.lr, kNotNegative, "The peak learning rate"),
      key("optimizer.min_lr", optimizer.min_lr, kNotNegative,
          "The last step's rate, if the schedule decays. A decay to 0 stops one step short of "
          "it."),
      key("optimizer.betas", optimizer.betas, Betas{}, "The decay rates of Adam's two moments"),
      key("optimizer.eps", optimizer.eps, kPositive, "Added to the root of the second moment"),
      key("optimizer.weight_decay", optimizer.weight_decay, kNotNegative,
          "For matrices and embeddings only"),
      key("optimizer.groups", optimizer.groups,
          ObjectList<ParamGroup>{
              "optimizer.groups", "group", group_keys,
              R"(a list of groups, as '[{"params": ["embed_tokens"], "lr_factor": 2}]')"},
          "[Parameter groups](optimizers.md#parameter-groups), each with `params`, and an "
          "`lr_factor` or a `weight_decay`"),
      key("optimizer.clip_grad_norm", optimizer.clip_grad_norm, kNotNegative,
          "Clips the global gradient norm; 0: off"),
      choice("optimizer.schedule", optimizer.schedule, {"cosine", "constant", "linear", "wsd"},
             "The learning-rate schedule. `wsd`: warm-up, stable, linear decay."),
      key("optimizer.warmup_steps", optimizer.warmup_steps, kStepCountOrZero,
          "Step *t*, from 1, uses `lr` × *t* / `warmup_steps`. With `train.epochs`, it is cut to "
          "the run's length."),
      nullable("optimizer.decay_steps", optimizer.decay_steps, kStepCountOrZero,
               "The decay ends at the last step, and never starts within the warm-up. `null`: all "
               "steps after the warm-up, or for `wsd` a tenth of the run."),
      choice("optimizer.moments", optimizer.moments, {"fp32", "bf16"},
             "The dtype of the optimizer's state. `bf16` is [rounded "
             "stochastically](optimizers.md#bf16-moments)."),
      key("optimizer.offload", optimizer.offload, Flag{},
          "[Keeps master weights and moments in host memory](optimizers.md#offloading). It changes "
          "no result."),
      key("optimizer.distributed", optimizer.distributed, Flag{},
          "ZeRO-1: shards master weights and moments over the data ranks"),
      key("optimizer.shard_weights", optimizer.shard_weights, Flag{},
          "FSDP: [also shards weights and gradients](parallelism.md#sharded-weights). Needs "
          "`distributed`."),
      nullable("optimizer.shard_group", optimizer.shard_group, kSmallCount,
               "HSDP: [shards within groups](parallelism.md#hybrid-sharding) of this many of the "
               "context × data ranks, and replicates across the groups. Needs `distributed`. "
               "`null`, or more than there are: one group of all."),
  };
}

std::vector<Key> parallel_keys(ParallelConfig& parallel) {
  return {
      key("parallel.tensor", parallel.tensor, kSmallCount, "Tensor-parallel size"),
      key("parallel.pipeline", parallel.pipeline, kSmallCount, "Pipeline stages"),
      key("parallel.context", parallel.context, kSmallCount, "Context-parallel size"),
      key("parallel.expert", parallel.expert, kSmallCount,
          "Expert-parallel size; divides context × data ranks"),
      key("parallel.sequence", parallel.sequence, Flag{},
          "Sequence parallelism over the tensor ranks"),
      choice("parallel.schedule", parallel.schedule,
             {"gpipe", "1f1b", "interleaved", "zero-bubble"},
             "The [pipeline](parallelism.md) schedule. One stage ignores this key, "
             "`chunks` and `partition`."),
      key("parallel.chunks", parallel.chunks, Integer{1, 256},
          "Virtual stages per pipeline rank, up to 256; `1f1b` takes only one"),
      key("parallel.overlap", parallel.overlap, Flag{}, "Overlaps communication with compute"),
      nullable("parallel.tensor_overlap", parallel.tensor_overlap, Flag{},
               "[Pipelines](parallelism.md#overlap) tensor-parallel GEMMs with their collectives. "
               "`null`: on a GPU, where that is faster."),
      choice(
          "parallel.reduce_dtype", parallel.reduce_dtype, {"fp32", "bf16"},
          "How gradients [travel](parallelism.md#gradients-in-bf16) between data ranks. They are "
          "summed in fp32 either way."),
      nullable("parallel.bucket_mib", parallel.bucket_mib, kNotNegative,
               "A bucket ends at the first layer boundary after this much gradient. `null`: 128, "
               "or 4 for each rank that shards it if that is more."),
      key("parallel.partition", parallel.partition,
          RuleOrCounts{{{"balanced", "uniform"}}, {0, kSmallCount.max}},
          "`balanced` splits by FLOPs, the embedding and head included. `uniform` splits the "
          "blocks evenly. A list gives each chunk's blocks."),
  };
}

std::vector<Key> islands_keys(IslandsConfig& islands) {
  return {
      key("islands.count", islands.count, kSmallCount,
          "Equal rank groups that [train as in DiLoCo](islands.md), each with the whole `parallel` "
          "layout and its part of `train.global_batch`. It changes the result. With one island, "
          "the section's other keys do nothing."),
      key("islands.sync_every", islands.sync_every, kStepCount,
          "Steps between outer syncs, counted from `start_step`. The last step always has one."),
      key("islands.outer_lr", islands.outer_lr, kPositive,
          "The outer Nesterov rate. With 1 and no momentum, a sync averages the weights."),
      key("islands.outer_momentum", islands.outer_momentum, kFraction,
          "The outer Nesterov momentum"),
      key("islands.start_step", islands.start_step, kStepCountOrZero,
          "The last step of plain data parallelism"),
      choice("islands.compression", islands.compression,
             {"none", "float16", "uniform8", "quantile8"}, "Compresses the outer sync's traffic"),
      nullable("islands.shares", islands.shares, Shares{},
               "Each island's share of the reduction, as `[2,1,0]`; `null`: equal"),
  };
}

std::vector<Key> checkpoint_keys(CheckpointConfig& checkpoint) {
  return {
      key("checkpoint.every", checkpoint.every, kStepCountOrZero,
          "Steps between [saves](checkpoints.md#saving); 0: none by steps. A run always saves when "
          "it ends."),
      key("checkpoint.every_minutes", checkpoint.every_minutes, kNotNegative,
          "Also saves once this long has passed since the last save; 0: never"),
      key("checkpoint.snapshot_seconds", checkpoint.snapshot_seconds, kNotNegative,
          "The least time between [snapshots in memory](failures.md#snapshots); 0: none"),
      key("checkpoint.keep", checkpoint.keep, kStepCountOrZero,
          "How many of the newest to [keep](checkpoints.md#pruning); 0: all"),
      key("checkpoint.keep_every", checkpoint.keep_every, kStepCountOrZero,
          "Multiples of this are always saved, and never pruned"),
      nullable("checkpoint.from", checkpoint.from, Path{"a checkpoint or run folder"},
               "A checkpoint or run folder to [branch from](checkpoints.md#branching), while "
               "`output` has no checkpoint"),
      key("checkpoint.restore", checkpoint.restore,
          Choices<StatePart>{{{kStatePartNames.begin(), kStatePartNames.end()}}},
          "What to take from `checkpoint.from`"),
  };
}

std::vector<Key> monitor_keys(MonitorConfig& monitor) {
  return {
      key("monitor.host", monitor.host, Text{"an address or a name of this machine"},
          "Where rank 0 listens. Off loopback it [needs a token](monitoring.md#access)."),
      nullable("monitor.port", monitor.port, Integer{0, 65535},
               "If taken, or 0: any free port. `null`: no monitor."),
      key("monitor.log_every", monitor.log_every, kStepCount,
          "Steps between console lines, and between straggler reports"),
      key("monitor.trace_steps", monitor.trace_steps, Integers{kStepCount},
          "Steps to record in a [trace](monitoring.md#traces)"),
      nullable("monitor.trace_ranks", monitor.trace_ranks, Integers{{0, kMaxParallelSize}},
               "The ranks that record it. `null`: all, or 64 spread over a larger job."),
  };
}

}  // namespace

std::vector<Key> keys_of(Config& config) {
  std::vector<Key> keys{
      key("output", config.output, Path{"a path"}, "The [run folder](running.md#the-run-folder)")};
  for (const std::vector<Key>& section :
       {model_keys(config.model), lora_keys(config.model.tuning.lora), data_keys(config.data),
        train_keys(config.train), optimizer_keys(config.optimizer), parallel_keys(config.parallel),
        islands_keys(config.islands), checkpoint_keys(config.checkpoint),
        health_keys(config.health), monitor_keys(config.monitor)}) {
    keys.insert(keys.end(), section.begin(), section.end());
  }
  return keys;
}

Json::json_pointer pointer_to(std::string key) {
  std::ranges::replace(key, '.', '/');
  return Json::json_pointer("/" + key);
}

Json config_json(Config config) {
  Json json;
  for (const Key& entry : keys_of(config)) json[pointer_to(entry.name)] = entry.write();
  return json;
}

}  // namespace braid
