#include "runtime/train/startup_notices.h"

#include "runtime/config/layout.h"
#include "runtime/hugging_face/data_tokenizer.h"
#include "runtime/hugging_face/export_tokenizer.h"
#include "runtime/plan/parallel_layout.h"
#include "runtime/sources/export_config.h"
#include "utils/gpu.h"
#include "utils/run_files.h"

namespace braid {
namespace {

// Keys that refer to steps which are already done.
std::vector<std::string> past_step_notices(const Config& config, const TrainingProgress& start) {
  std::vector<std::string> notices;
  const std::vector<int64_t>& skips = config.data.skip_steps;
  if (std::ranges::upper_bound(skips, start.batch_number()) - skips.begin() >
      start.skipped_batches) {
    notices.emplace_back(
        "data.skip_steps has steps that are trained on already; to go back before them, set "
        "checkpoint.from and another output");
  }
  for (const Drill& drill : config.health.drills) {
    const bool can_strike_late = drill.fault == Fault::slow || drill.fault == Fault::flip;
    const auto mark = std::filesystem::path(config.output) / kDrillsName / drill.name();
    if (can_strike_late || drill.step > start.step || exists(mark)) continue;
    notices.push_back(concat("health.drill: step ", drill.step,
                             " is past, so that drill will not strike; give it a step above ",
                             start.step));
  }
  return notices;
}

// Parallelism keys that have no effect, or an unexpected one, in this layout.
std::vector<std::string> layout_notices(const Config& config, Topology topology) {
  const ParallelConfig& parallel = config.parallel;
  std::vector<std::string> notices;
  const auto add = [&](bool applies, const char* text) {
    if (applies) notices.emplace_back(text);
  };
  const bool has_stages = topology.pipeline > 1;
  add(parallel.sequence && topology.tensor == 1,
      "parallel.sequence saves nothing with one tensor rank");
  add(config.optimizer.shard_weights && topology.data_group_size() == 1,
      "optimizer.shard_weights saves nothing with one data rank");
  add(topology.is_hybrid() && topology.shard_ranks() == 1 && config.optimizer.distributed,
      "with optimizer.shard_group=1 nothing is sharded, as in DDP");
  const bool has_copies = topology.tensor > 1 || topology.islands > 1 || topology.is_hybrid() ||
                          (has_stages && config.architecture().tied);
  add(shards_weights(config, topology) && !has_copies && config.health.hash_check_every > 0,
      "sharded weights have no copies, so the hash checks have nothing to compare");
  add(!has_stages && ParallelLayout::of(config).asks_for_stages(),
      "parallel.schedule, chunks and partition change nothing with one stage");
  add(has_stages && topology.pipeline * parallel.chunks > config.model.layers + 2,
      "there are more chunks than layers, and the empty ones only add transfers; lower "
      "parallel.chunks");
  add(has_stages && parallel.schedule == PipelineSchedule::interleaved && parallel.chunks == 1,
      "with one chunk, the interleaved schedule is 1f1b; set parallel.chunks=2");
  const int64_t micro_batches =
      config.largest_batch() / config.train.micro_batch / topology.replicas();
  add(has_stages && parallel.chunks > 1 && micro_batches > topology.pipeline &&
          micro_batches % topology.pipeline != 0,
      "a replica's micro-batches are not a multiple of parallel.pipeline, so with several chunks "
      "more of them are held at once");
  add(has_stages && parallel.schedule == PipelineSchedule::zero_bubble &&
          config.train.recompute != Recompute::none,
      "zero-bubble keeps what train.recompute has recomputed until its weight gradients are done, "
      "so the later stages save less memory");
  return notices;
}

std::optional<std::string> attention_notice(const RankSetup& setup) {
  const TrainConfig& train = setup.config.train;
  const Architecture model = setup.config.architecture();
  if (!setup.engine_options().kernels.fuses_attention()) return {};
  if (std::ssize(model.linear_layers) == model.layers) return {};
  const int64_t head_size = model.attention_heads().widest();
  if (train.precision == Precision::fp32 ||
      !supports_gpu_attention(head_size, model.sequence_length)) {
    return "attention is not fused: that needs bf16, and a model.head_dim of 8, 16, ... or 256";
  }
  if (model.attention_soft_cap > 0)
    return "attention is not fused: neither cuDNN nor flash attention has model.attention_soft_cap";
  if (!supports_flash(gpu_capability(setup.device.index()), head_size))
    return "this GPU has no flash attention for a model.head_dim of 200 to 224";
  if (train.attention == AttentionBackend::cudnn && setup.config.data.isolate_documents == true)
    return "train.attention is cudnn, but isolated documents take flash attention";
  if (train.attention == AttentionBackend::cudnn && !model.sliding_layers.empty())
    return "train.attention is cudnn, but the layers with a sliding window take flash attention";
  return {};
}

}  // namespace

std::vector<std::string> startup_notices(const RankSetup& setup, const InitialState& start,
                                         const Islands& islands, int ranks_on_gpu) {
  const Config& config = setup.config;
  std::vector<std::string> notices = config.notices;
  const auto add = [&](const std::vector<std::string>& more) {
    notices.insert(notices.end(), more.begin(), more.end());
  };
  add(setup.data.notices());
  if (config.train.epochs && config.optimizer.warmup_steps >= config.train.steps) {
    notices.push_back(
        concat("train.epochs makes only ", counted(config.train.steps, "step"),
               ", all within optimizer.warmup_steps; a lower train.global_batch makes more"));
  }
  if (!start.tokenizer.has_vocabulary()) {
    notices.push_back(concat(start.has_weights ? "the weights" : "the data",
                             " came without a tokenizer, so an export will have none; "
                             "model.tokenizer can give one"));
  }
  if (!start.imported_untrained.empty()) {
    notices.push_back(concat("Braid does not train ", join(start.imported_untrained, " or "),
                             "; an export carries those tensors unchanged"));
  }
  add(tokenizer_warnings(setup.data, start.tokenizer, config.model.vocab));
  if (const std::optional<std::string> obstacle = export_error(config.model))
    notices.push_back("this model cannot be exported: " + *obstacle);
  if (const std::optional<std::string> text =
          retokenizing_notice(start.tokenizer, config.model.family))
    notices.push_back(*text);
  add(past_step_notices(config, start.progress));
  add(layout_notices(config, setup.topology));
  add(islands.notices(start.has_weights, config.optimizer.warmup_steps));
  const bool is_fp8_moe = config.model.experts > 0 && config.train.precision == Precision::fp8;
  if (is_fp8_moe != config.train.fp8_experts) {
    notices.emplace_back(
        is_fp8_moe ? "the experts' GEMMs are in bf16; on Hopper, train.fp8_experts covers them too"
                   : "train.fp8_experts does nothing without experts and train.precision=fp8");
  }
  if (!setup.device.is_cuda()) return notices;
  if (ranks_on_gpu > 1)
    notices.push_back(concat(ranks_on_gpu, " ranks share a GPU, which is right but slow"));
  if (const std::optional<std::string> text = attention_notice(setup)) notices.push_back(*text);
  return notices;
}

}  // namespace braid
