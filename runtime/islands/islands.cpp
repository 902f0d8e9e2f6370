#include "runtime/islands/islands.h"

#include "runtime/bootstrap/failure.h"

namespace braid {

Islands::Islands(IslandsConfig config, int64_t last_step, Engine& engine)
    : config_(std::move(config)),
      last_step_(last_step),
      engine_(engine),
      ddp_(engine.optimizer().model()),
      mesh_(ddp_.mesh()),
      round_start_(mesh_.device()) {
  if (mesh_.bridge().size() > 1)
    outer_ = std::make_unique<OuterOptimizer>(engine.parameters(), engine.optimizer(), config_);
}

void Islands::resume(const TrainingProgress& progress) {
  if (progress.islands > 1) engine_.start_local_steps();
  round_start_.record();
}

bool Islands::begin_step(TrainingProgress& progress) {
  if (is_local() || !config_.is_local_step(progress.step)) return false;
  progress.islands = config_.count;
  outer_->reset();
  engine_.start_local_steps();
  return true;
}

std::optional<OuterSyncRecord> Islands::end_step(TrainingProgress& progress,
                                                 const at::Tensor& tokens,
                                                 const at::Tensor& applied) {
  if (is_local()) outer_->tokens().add_(tokens.mul(applied));
  if (!syncs_after(progress.step)) return {};
  OuterSyncOutcome outcome = timed_sync(progress.step);
  progress.last_outer_sync = progress.step;
  struct SyncCost {
    int64_t bytes;
    double seconds;
  };
  HostAllGather costs = HostAllGather::of(mesh_.world(), mesh_.device(),
                                          SyncCost{outcome.bytes_sent, last_sync_time_.seconds});
  int64_t bytes = 0;
  std::vector<double> seconds;
  for (const SyncCost& cost : costs.read<SyncCost>()) {
    bytes += cost.bytes;
    seconds.push_back(cost.seconds);
  }
  return OuterSyncRecord{progress.step, std::move(outcome.tokens), bytes,
                         outer_sync_seconds(seconds, mesh_.topology())};
}

OuterSyncOutcome Islands::timed_sync(int64_t step) {
  const DeviceEvent start(mesh_.device());
  OuterSyncOutcome outcome;
  try {
    mesh_.watchers().during({Activity::Kind::outer_sync}, [&] {
      outcome = outer_->sync();
      ddp_.frozen().buffers().average_over(mesh_.bridge());
    });
  } catch (const NonFiniteWeight& error) {
    throw FailureError(
        {.message = concat("at the outer sync after step ", step, ", ", error.what(),
                           ". If it happens again, try a lower optimizer.lr or islands.outer_lr"),
         .ranks = {error.rank},
         .taints_state = true});
  }
  const DeviceEvent end(mesh_.device());
  last_sync_time_ = {end.seconds_since(start), end.seconds_since(round_start_)};
  round_start_.record();
  return outcome;
}

bool Islands::is_logged(int64_t step, int64_t log_every) const {
  return step % log_every < config_.sync_every || step == last_step_;
}

std::vector<ReplicatedBuffer> Islands::outer_state() const {
  if (!is_local()) return {};
  return {{"shared weight", Axis::bridge, outer_->shared_weights(),
           outer_shards("", &OuterOptimizer::Part::shared)},
          {"outer momentum", Axis::bridge, outer_->momenta(),
           outer_shards("", &OuterOptimizer::Part::momentum)}};
}

// During local steps, a weight with no replica in its island is compared only as last synced.
at::Tensor Islands::replicated_copy(const Parameter& parameter) const {
  const auto has_copies = [&](Axis axis) { return mesh_.group(axis).size() > 1; };
  if (!is_local() || has_copies(parameter.placement().replicated_over) ||
      std::ranges::any_of(parameter.placement().copied_over, has_copies)) {
    return parameter.weight();
  }
  const auto parameter_of = [](const OuterOptimizer::Part& part) { return &part.parameter; };
  return std::ranges::find(outer_->parts(), &parameter, parameter_of)->shared;
}

std::vector<std::string> Islands::notices(bool has_weights, int64_t warmup_steps) const {
  std::vector<std::string> notices;
  if (merged_islands_ > 0) {
    notices.push_back(concat("the weights are the mean of the checkpoint's ", merged_islands_,
                             " islands'", is_local() ? "" : ", whose outer state is dropped"));
  }
  if (config_.count == 1) return notices;
  if (!config_.is_local_step(last_step_)) {
    notices.push_back(concat("the run ends by islands.start_step (", config_.start_step,
                             "), so the islands take no local step, and every step's gradients "
                             "cross between them"));
  } else if (!has_weights && config_.start_step <= warmup_steps) {
    notices.emplace_back(
        "islands that start local steps from fresh weights, before the warm-up is over, learn less "
        "well; raise islands.start_step");
  }
  return notices;
}

std::optional<std::string> Islands::unsynced_notice(const TrainingProgress& progress) {
  if (!progress.islands_differ()) return {};
  return concat("the islands have had no outer sync since their last steps, so an export has the ",
                "first one's weights. With train.steps=", progress.step + 1, " they sync");
}

}  // namespace braid
