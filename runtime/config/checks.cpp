#include "runtime/config/checks.h"

#include <algorithm>
#include <cmath>

#include "runtime/config/keys.h"
#include "runtime/model/param_groups.h"
#include "utils/error.h"

namespace braid {
namespace {

void check_training(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  const bool decays = optimizer.schedule != LrSchedule::constant;
  if (decays && optimizer.min_lr > optimizer.lr) {
    throw InputError("optimizer.min_lr (", optimizer.min_lr, ") is above optimizer.lr (",
                     optimizer.lr, "); lower it");
  }
  if (config.train.eval_samples && config.train.eval_batches) {
    throw InputError(
        "train.eval_samples and train.eval_batches both give an evaluation's size; set one to "
        "null");
  }
  if (config.train.eval_every > 0 && !config.data.has_validation()) {
    throw InputError("train.eval_every is ", config.train.eval_every, ", but data.split (",
                     config.data.split.text(),
                     ") leaves nothing for validation; set train.eval_every=0, data.split=98,2 or "
                     "data.validation");
  }
}

void check_batch_schedule(const TrainConfig& train) {
  BatchIncrease before{1, train.global_batch};
  for (const BatchIncrease& increase : train.batch_schedule) {
    if (increase.step <= before.step) {
      throw InputError("train.batch_schedule has step ", increase.step, " after step ", before.step,
                       "; give each step once, in order");
    }
    if (increase.global_batch < before.global_batch) {
      throw InputError("train.batch_schedule would lower the batch from ", before.global_batch,
                       " to ", increase.global_batch, " at step ", increase.step,
                       ". It starts at train.global_batch, and only rises");
    }
    before = increase;
  }
}

void check_attention(const TrainConfig& train) {
  const bool is_cudnn = train.attention == AttentionBackend::cudnn;
  if (train.kernels == KernelChoice::reference &&
      (is_cudnn || train.attention == AttentionBackend::flash)) {
    throw InputError(
        "train.attention is ", is_cudnn ? "cudnn" : "flash",
        ", but train.kernels reference uses no fused kernel; set train.attention=auto");
  }
  if (is_cudnn && train.deterministic) {
    throw InputError(
        "train.attention is cudnn, whose backward does not repeat bit for bit, but "
        "train.deterministic is true; set train.attention=flash");
  }
}

void check_fp8_sizes(const Config& config) {
  if (config.train.precision != Precision::fp8) return;
  const Architecture model = config.architecture();
  const LatentShape latent = model.latent.value_or(LatentShape());
  std::vector widths{std::pair{"model.hidden", model.hidden},
                     {"model.ffn", model.ffn},
                     {"model.dense_ffn", model.dense_ffn},
                     {"model.heads x model.head_dim", model.heads * model.head_dim},
                     {"model.kv_heads x model.head_dim", model.kv_heads * model.head_dim},
                     {"model.q_lora_rank", latent.q_rank},
                     {"model.kv_lora_rank", latent.kv_rank},
                     {"data.sequence_length", model.sequence_length}};
  std::ranges::copy(model.split_widths(), std::back_inserter(widths));
  for (const auto& [what, size] : widths) {
    if (size % kFp8Multiple == 0) continue;
    throw InputError(what, " is ", size, ", but train.precision fp8 needs a multiple of ",
                     kFp8Multiple, "; change it, or set train.precision=bf16");
  }
}

void check_chosen_steps(const Config& config) {
  const auto check = [&](const char* key, int64_t step) {
    if (step <= config.train.steps || config.train.steps == 0) return;
    throw InputError(key, " has step ", step, ", but train.steps is ", config.train.steps,
                     "; choose an earlier one");
  };
  for (const int64_t step : config.monitor.trace_steps) check("monitor.trace_steps", step);
  int64_t skipped = 0;  // each skip shifts later batches by one
  for (const int64_t step : config.data.skip_steps) {
    if (step - skipped++ > config.train.steps) check("data.skip_steps", step);
  }
  for (const Drill& drill : config.health.drills) {
    check("health.drill", drill.step);
    if (drill.fault == Fault::hang && config.health.timeout_seconds == 0) {
      throw InputError(
          "health.drill: nothing would end a hang, since health.timeout_s is 0; set it to 120");
    }
    if (drill.until.value_or(drill.step) >= drill.step) continue;
    throw InputError("health.drill has \"until\" before \"step\" (", drill.step,
                     "), so it would never happen; raise it");
  }
}

void check_restoring(const CheckpointConfig& checkpoint) {
  if (!checkpoint.from && checkpoint.restore != all_state_parts()) {
    throw InputError(
        "checkpoint.restore chooses what to take from checkpoint.from, which is not set. "
        "A run always resumes with all of its own state; remove the key");
  }
  if (checkpoint.restore.contains(StatePart::optimizer) &&
      !checkpoint.restore.contains(StatePart::weights)) {
    throw InputError(
        "checkpoint.restore has optimizer without weights, but moments fit only the "
        "weights that they were gathered for; add weights");
  }
}

}  // namespace

int64_t steps_for_epochs(const Config& config, int64_t per_epoch, int64_t samples_done,
                         int64_t steps_done) {
  const TrainConfig& train = config.train;
  const double samples = std::round(train.epochs.value_or(0) * static_cast<double>(per_epoch));
  const double steps = config.step_batches().steps_to_take(
      std::max(samples, 1.0) - static_cast<double>(samples_done), steps_done);
  if (steps <= kMaxSteps) return static_cast<int64_t>(steps);
  throw InputError("train.epochs (", train.epochs.value_or(0), ") makes more than ",
                   with_commas(kMaxSteps), " steps; lower it");
}

void resolve_epochs(Config& config, int64_t per_epoch) {
  TrainConfig& train = config.train;
  if (!train.epochs) return;
  const int64_t steps = steps_for_epochs(config, per_epoch, 0, 0);
  if (train.steps != 0 && train.steps != steps) {  // a run's own config.json has both
    throw InputError("train.steps is ", train.steps, ", but train.epochs (", *train.epochs,
                     ") makes ", counted(steps, "step"), " of this data; set one of them to null");
  }
  train.steps = steps;
  // On a small dataset, a longer warm-up would never reach optimizer.lr.
  config.optimizer.warmup_steps = std::min(config.optimizer.warmup_steps, steps);
  check_chosen_steps(config);
}

void check_config(const Config& config) {
  check_training(config);
  check_batch_schedule(config.train);
  check_attention(config.train);
  check_fp8_sizes(config);
  check_chosen_steps(config);
  check_restoring(config.checkpoint);
  resolve_param_groups(config.architecture(), config.optimizer.groups);
}

}  // namespace braid
