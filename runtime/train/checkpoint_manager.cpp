#include "runtime/train/checkpoint_manager.h"

#include <sys/stat.h>

#include <fstream>

#include "parallel/comm/gather.h"
#include "runtime/bootstrap/stop_signal.h"
#include "utils/files.h"
#include "utils/run_files.h"

namespace braid {
namespace {

// Creates the first free OUTPUT.rescued-N, since another job may have taken OUTPUT by now.
std::string rescue_suffix(const std::filesystem::path& output) {
  for (int number = 1;; ++number) {
    std::string suffix = concat(".rescued-", number);
    if (create_directories(sibling_path(output, suffix))) return suffix;
  }
}

// A restart from a snapshot does not put off the next timed save, or frequent faults would leave
// the run with none.
double last_save_time(const InitialState& start, const RunHandle& run, double launch_time) {
  if (!start.resume_info || !start.resume_info->is_snapshot) return unix_time();
  struct stat saved{};
  stat(Catalog(run.path()).folder_of(start.resume_info->step_on_disk).c_str(), &saved);
  return std::clamp(static_cast<double>(saved.st_mtime), std::min(launch_time, unix_time()),
                    unix_time());
}

Json origin_of(const InitialState& start) {
  Json origin{{"provenance", start.provenance.json()}};
  if (start.base && !start.in_base.empty()) origin["base"] = start.base->json();
  return origin;
}

}  // namespace

CheckpointManager::CheckpointManager(const CheckpointConfig& config, Options options,
                                     const Job& job, const FrozenWeights& frozen,
                                     const Islands& islands, InitialState& start,
                                     const RunHandle& run, Reporter& reporter)
    : config_(config),
      options_(std::move(options)),
      mesh_(job.mesh()),
      islands_(islands),
      run_(run),
      reporter_(reporter),
      origin_(origin_of(start)),
      parent_checkpoint_(std::exchange(start.parent_checkpoint, {})),
      constants_(joined(joined(tokenizer_tensors(start.tokenizer), start.carried),
                        frozen_shards(frozen, start.in_base))),
      saver_(mesh_, job.store().backend(), state(), run, config),
      timer_(last_save_time(start, run, options_.launch_time), config.every_minutes * 60,
             options_.deadline, saver_.bytes(), islands.extra_vote_steps()) {
  timer_.note_save_seconds(reporter.earlier_save_seconds());
  const auto is_in_run = [&](int64_t every) { return every > 0 && every < options_.last_step; };
  if (is_in_run(config.every) || is_in_run(config.keep_every)) saver_.reserve();
  if (std::optional<SnapshotLink> link = SnapshotLink::read();
      link && config.snapshot_seconds > 0) {
    snapshots_.emplace(mesh_, job.store().backend(), state(),
                       Snapshotter::Options{std::move(*link), job_key(), config.snapshot_seconds,
                                            run.lock_inode(), start.snapshot});
  }
}

void CheckpointManager::replace_state() {
  finish();
  saver_.replace_state(state());
  if (snapshots_) snapshots_->replace_state(state());
}

void CheckpointManager::refresh_state() {
  replace_state();
  timer_.grow_saves(islands_.checkpoint_growth());
}

void CheckpointManager::keep(const Reference& reference) {
  origin_.update(reference.state());
  constants_ = joined(std::move(constants_), reference.tensors(/*writes=*/mesh_.rank() == 0));
  replace_state();
}

void CheckpointManager::expect_batches(const BatchSchedule& batches, int64_t step) {
  timer_.size_steps(batches.at(step), batches.at(step + timer_.steps_to_stop()));
}

ControlVotes CheckpointManager::votes() {
  if (timer_.is_half_way(unix_time())) saver_.reserve();
  ControlVotes own{.out_of_time = pending_stop_signal() != 0};
  if (mesh_.rank() != 0) return own;
  report_outcomes();
  own |= timer_.tick(unix_time());
  own.snapshot = wants_snapshot();
  return own |= reporter_.take_requests();
}

// A restart from a snapshot does not go back for a planned checkpoint, so that must be written
// first.
bool CheckpointManager::wants_snapshot() {
  if (!snapshots_) return false;
  for (const SaveOutcome& outcome : snapshots_->take_outcomes()) reporter_.snapshot(outcome);
  if (!saver_.is_idle() && config_.saves_at(last_requested_step_)) return false;
  return snapshots_->votes(steady_seconds());
}

void CheckpointManager::snapshot(const TrainingProgress& progress,
                                 const std::function<SaveRequest()>& request) {
  if (!snapshots_) return;
  Snapshotter& snapshots = *snapshots_;
  if (!snapshots.has_buffer()) return snapshots.allocate();
  if (progress.skips_in_a_row > 0 || config_.saves_at(progress.step)) return snapshots.skip();
  snapshots.take(request());
}

bool CheckpointManager::must_stop(bool has_error) {
  report_outcomes();
  const bool own = has_error || pending_stop_signal() != 0 ||
                   (mesh_.rank() == 0 && timer_.is_out_of_time(unix_time()));
  HostAllGather all = HostAllGather::of(mesh_.world(), mesh_.device(), own);
  return std::ranges::any_of(all.read<bool>(), std::identity());
}

std::optional<std::filesystem::path> CheckpointManager::rescue() {
  const std::string suffix = broadcast_text(mesh_.world(), mesh_.device(),
                                            is_run_lost() ? rescue_suffix(options_.output) : "");
  if (suffix.empty()) return {};
  std::filesystem::path folder = sibling_path(options_.output, suffix);
  saver_.move_to(RunHandle(folder));
  options_.config["output"] = folder;
  if (mesh_.rank() == 0)
    std::ofstream(folder / kRunConfigName) << json_text(options_.config, 2) << '\n';
  last_requested_step_ = 0;
  return folder;
}

SaveRequest CheckpointManager::save_request(const TrainingProgress& progress) const {
  Json state = progress.state();
  state.update(origin_);
  return {.manifest = {progress.step, options_.config, state},
          .prunes = progress.skips_in_a_row == 0,
          .since = DeviceEvent(mesh_.device()),
          .logged = reporter_.logged()};
}

void CheckpointManager::save_async(SaveRequest request) {
  last_requested_step_ = request.manifest.step;
  timer_.save_began(unix_time());
  saver_.save_async(std::move(request));
}

bool CheckpointManager::save_now(const SaveRequest& request) {
  bool saved = saver_.finish() && last_requested_step_ == request.manifest.step;
  if (!saved) {
    last_requested_step_ = request.manifest.step;
    timer_.save_began(unix_time());
    saved = saver_.save_now(request);
  }
  report_outcomes();
  return saved;
}

void CheckpointManager::finish() {
  saver_.finish();
  report_outcomes();
}

void CheckpointManager::report_outcomes() {
  for (const SaveOutcome& outcome : saver_.take_outcomes()) {
    timer_.save_ended();
    timer_.note_save_seconds(outcome.seconds);
    if (!outcome.failure.empty()) last_failure_ = outcome.failure;
    if (outcome.failure.empty()) parent_checkpoint_.reset();
    reporter_.checkpoint(outcome);
  }
}

}  // namespace braid
