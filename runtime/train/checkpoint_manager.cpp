#include "runtime/train/checkpoint_manager.h"

#include <fstream>

#include "parallel/comm/gather.h"
#include "runtime/bootstrap/stop_signal.h"
#include "runtime/checkpoint/training_state.h"
#include "runtime/config/keys.h"
#include "utils/files.h"
#include "utils/run_files.h"

namespace braid {
namespace {

ShardedTensors all_to_save(Engine& engine, const ShardedTensors& tokenizer) {
  ShardedTensors state = state_to_save(engine);
  std::ranges::copy(tokenizer, std::back_inserter(state));
  return state;
}

std::optional<double> deadline_of(const RankSetup& setup) {
  const std::optional<double> minutes = setup.config.train.max_minutes;
  return minutes ? std::optional(setup.environment.launch_time + *minutes * 60) : std::nullopt;
}

// Makes the first such folder that is not there. The run's own name may be another's by now.
std::string rescue_suffix(const std::filesystem::path& output) {
  for (int number = 1;; ++number) {
    std::string suffix = concat(".rescued-", number);
    if (create_directories(sibling_path(output, suffix))) return suffix;
  }
}

}  // namespace

CheckpointManager::CheckpointManager(const RankSetup& setup, const Mesh& mesh, c10d::Store& store,
                                     Engine& engine, InitialState& start, const RunHandle& run,
                                     Reporter* reporter)
    : config_(setup.config),
      mesh_(mesh),
      reporter_(reporter),
      config_json_(config_json(config_)),
      provenance_(start.provenance.json()),
      parent_checkpoint_(std::exchange(start.parent_checkpoint, {})),
      tokenizer_(tokenizer_tensors(start.tokenizer)),
      saver_(mesh, store, all_to_save(engine, tokenizer_), run, config_.checkpoint),
      timer_(unix_time(), config_.checkpoint.every_minutes * 60, deadline_of(setup), saver_.bytes(),
             mesh.bridge().size() > 1) {
  if (reporter != nullptr) timer_.note_save_seconds(reporter->earlier_save_seconds());
  const auto falls_within_run = [&](int64_t every) {
    return every > 0 && every < config_.train.steps;
  };
  if (falls_within_run(config_.checkpoint.every) || falls_within_run(config_.checkpoint.keep_every))
    saver_.reserve();
}

void CheckpointManager::start_local_steps(Engine& engine) {
  finish();
  saver_.replace_state(all_to_save(engine, tokenizer_));
  // Of 12 bytes a parameter: 16 for each island and 8 for all, at most.
  timer_.grow_saves((16.0 * mesh_.bridge().size() + 8) / 12);
}

ControlVotes CheckpointManager::votes() {
  if (timer_.is_half_way(unix_time())) saver_.reserve();
  ControlVotes own{.out_of_time = pending_stop_signal() != 0};
  if (reporter_ == nullptr) return own;
  report_outcomes();
  own |= timer_.tick(unix_time());
  return own |= reporter_->take_requests();
}

bool CheckpointManager::must_stop(bool has_error) {
  report_outcomes();
  const bool own = has_error || pending_stop_signal() != 0 ||
                   (reporter_ != nullptr && timer_.is_out_of_time(unix_time()));
  HostAllGather all = HostAllGather::of(mesh_.world(), mesh_.device(), own);
  return std::ranges::any_of(all.read<bool>(), std::identity());
}

std::optional<std::filesystem::path> CheckpointManager::rescue() {
  const bool is_lost = reporter_ != nullptr && reporter_->run().is_lost();
  const std::string suffix =
      broadcast_text(mesh_.world(), mesh_.device(), is_lost ? rescue_suffix(config_.output) : "");
  if (suffix.empty()) return {};
  std::filesystem::path folder = sibling_path(config_.output, suffix);
  saver_.move_to(RunHandle(folder));
  config_json_["output"] = folder;
  if (reporter_ != nullptr)
    std::ofstream(folder / kRunConfigName) << json_text(config_json_, 2) << '\n';
  last_requested_step_ = 0;
  return folder;
}

SaveRequest CheckpointManager::save_request(const TrainingProgress& progress) const {
  Json state = progress.state();
  state["provenance"] = provenance_;
  return {{progress.step, config_json_, state},
          progress.skips_in_a_row == 0,
          DeviceEvent(mesh_.device())};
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
  if (reporter_ == nullptr) return;
  for (const SaveOutcome& outcome : saver_.take_outcomes()) {
    timer_.save_ended();
    timer_.note_save_seconds(outcome.seconds);
    if (!outcome.failure.empty()) last_failure_ = outcome.failure;
    if (outcome.failure.empty()) parent_checkpoint_.reset();
    reporter_->checkpoint(outcome);
  }
}

}  // namespace braid
