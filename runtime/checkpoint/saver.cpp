#include "runtime/checkpoint/saver.h"

#include <c10/core/DeviceGuard.h>

#include <iomanip>
#include <random>

#include "parallel/comm/gather.h"

namespace braid {
namespace {

std::string shard_name(int rank) {
  return concat("shard-", std::setfill('0'), std::setw(5), rank, ".safetensors");
}

void check_visible(const TensorIndex& index) {
  for (const StoredFile& file : index.files) {
    if (std::filesystem::exists(file.path)) continue;
    throw std::runtime_error(
        concat("'", file.path.string(),
               "' was written, but rank 0 does not see it. All ranks must share "
               "the file system that `output` is on"));
  }
}

}  // namespace

Saver::Saver(const Mesh& mesh, c10d::Store& store, const ShardedTensors& state, RunHandle run,
             CheckpointConfig config)
    : mesh_(mesh),
      store_(store),
      live_(state),
      run_(std::move(run)),
      config_(std::move(config)),
      pruner_(catalog(), config_) {
  if (mesh.rank() == 0) catalog().remove_partial_folders();
  job_ = broadcast_text(mesh.world(), mesh.device(), concat(std::hex, std::random_device()()));
}

void Saver::replace_state(const ShardedTensors& state) {
  finish();
  const bool was_reserved = copy_.valid();
  copy_ = {};  // waits for a pending allocation
  live_ = Shard(state);
  if (was_reserved) reserve();
}

void Saver::move_to(RunHandle run) {
  finish();
  run_ = std::move(run);
  pruner_ = Pruner(catalog(), config_);
}

void Saver::reserve() {
  if (copy_.valid()) return;
  copy_ = std::async(std::launch::async, [this] {
    const c10::DeviceGuard guard(mesh_.device());  // or pinning would initialize GPU 0
    const FlightRecorder::Task task(mesh_.flight_recorder(), "getting host memory for saves");
    return live_.make_host_copy();
  });
}

void Saver::save_async(SaveRequest request) {
  const SaveCoordinator coordinator = next_coordinator();
  const int64_t step = request.manifest.step;
  if (const std::optional<std::string> warning = copy_to_host()) {
    write(live_, coordinator, step, [&] {
      return Json{{"held_s", unix_time() - request.start_time}, {"warning", *warning}};
    });
  } else {
    auto events = std::pair(std::move(request.since), DeviceEvent(mesh_.device()));
    writer_ = std::jthread([this, coordinator, step, events = std::move(events)]() mutable {
      const c10::DeviceGuard guard(mesh_.device());
      // Destroying the events after the guard would initialize GPU 0.
      const auto [since, copied] = std::move(events);
      const double held = copied.seconds_since(since);  // waits for the copy
      write(copy_.get(), coordinator, step, [&] { return Json{{"held_s", held}}; });
    });
  }
  if (mesh_.rank() != 0) return;
  is_completing_ = true;
  completer_ = std::jthread([this, coordinator, manifest = std::move(request.manifest),
                             prunes = request.prunes, start = request.start_time] {
    coordinator.post_result(complete(coordinator, manifest, prunes, start));
    is_completing_ = false;
  });
}

// Returns a warning if there was no host memory.
std::optional<std::string> Saver::copy_to_host() {
  reserve();
  const FlightRecorder::Task task(mesh_.flight_recorder(), "copying its state to the host");
  try {
    copy_.get().copy_from(live_);
    return {};
  } catch (const c10::Error& error) {
    copy_ = {};
    return concat("training waited for the disk, since rank ", mesh_.rank(), " on ", host_name(),
                  " could not get ", bytes_text(bytes()),
                  " of host memory: ", error.what_without_backtrace());
  }
}

bool Saver::save_now(const SaveRequest& request) {
  const SaveCoordinator coordinator = next_coordinator();
  const FlightRecorder::Task task = waiting_for_save();
  write(live_, coordinator, request.manifest.step,
        [&] { return Json{{"held_s", unix_time() - request.start_time}}; });
  if (mesh_.rank() == 0)
    coordinator.post_result(
        complete(coordinator, request.manifest, request.prunes, request.start_time));
  return finish();
}

FlightRecorder::Task Saver::waiting_for_save() const {
  return {mesh_.flight_recorder(), "waiting for a save", FlightRecorder::Task::Kind::waiting};
}

bool Saver::finish() {
  const FlightRecorder::Task task = waiting_for_save();
  if (writer_.joinable()) writer_.join();
  if (completer_.joinable()) completer_.join();
  if (const std::optional<SaveCoordinator> coordinator = std::exchange(under_way_, {}))
    last_was_saved_ = coordinator->wait_for_result();
  return last_was_saved_;
}

SaveCoordinator Saver::next_coordinator() {
  finish();
  return under_way_.emplace(store_, mesh_.world().size(), concat(job_, ' ', saves_++));
}

void Saver::write(const Shard& shard, const SaveCoordinator& coordinator, int64_t step,
                  const std::function<Json()>& stats) const {
  const auto fail = [&](const std::string& reason) {
    coordinator.post_failed({mesh_.rank(), concat(reason, " (on ", host_name(), ')')});
  };
  TensorIndex index;
  try {
    const FlightRecorder::Task task(mesh_.flight_recorder(),
                                    concat("writing its part of step ", step, "'s checkpoint"));
    run_.check();
    std::filesystem::create_directories(partial_folder(step));
    index = shard.write(partial_folder(step) / shard_name(mesh_.rank()));
  } catch (const std::system_error& error) {
    return fail(run_.with_real_paths(error.what()));
  } catch (const std::exception& error) {
    return fail(summary_of(error));  // without LibTorch's stack trace
  }
  Json report = stats();
  report["index"] = index_text(index);
  coordinator.post_written(mesh_.rank(), report);
}

bool Saver::complete(const SaveCoordinator& coordinator, const Manifest& manifest, bool prunes,
                     double start_time) {
  const int64_t step = manifest.step;
  const auto fail = [&](const SaveCoordinator::Failure& failure) {
    post({.step = step,
          .failure = concat("rank ", failure.rank, ": ", failure.message),
          .failed_rank = failure.rank});
  };
  std::optional<SaveOutcome> outcome;
  const std::optional<std::vector<Json>> reports = coordinator.collect(fail);
  const FlightRecorder::Task task(mesh_.flight_recorder(),
                                  concat("completing step ", step, "'s checkpoint"));
  if (reports) {
    try {
      outcome = publish(*reports, manifest);
    } catch (const std::exception& error) {
      fail({0, run_.with_real_paths(error.what())});
    }
  }
  if (!outcome) {
    std::error_code ignored;
    std::filesystem::remove_all(partial_folder(step), ignored);
    return false;
  }
  try {
    pruner_.add(step);
    if (prunes && !run_.is_lost()) outcome->pruned = pruner_.prune(step);
  } catch (const std::exception& error) {
    outcome->warnings.push_back("older checkpoints were not pruned: " +
                                run_.with_real_paths(error.what()));
  }
  outcome->seconds = unix_time() - start_time;
  post(*outcome);
  return true;
}

SaveOutcome Saver::publish(const std::vector<Json>& reports, Manifest manifest) const {
  const std::filesystem::path partial = partial_folder(manifest.step);
  SaveOutcome outcome{manifest.step, Catalog(run_.name()).folder_of(manifest.step)};
  manifest.index = {partial / kManifestName};
  for (const Json& report : reports) {
    add_index_text(manifest.index, report.at("index"));
    outcome.stall_seconds = std::max(outcome.stall_seconds, report.at("held_s").get<double>());
    if (report.contains("warning")) outcome.warnings = {report.at("warning")};
  }
  check_visible(manifest.index);
  for (const StoredFile& file : manifest.index.files)
    outcome.bytes += file.integrity ? file.integrity->bytes : 0;
  write_manifest(partial, manifest);
  run_.check();
  catalog().publish(partial, manifest.step);
  return outcome;
}

void Saver::post(SaveOutcome outcome) {
  const std::scoped_lock lock(mutex_);
  outcomes_.push_back(std::move(outcome));
}

std::vector<SaveOutcome> Saver::take_outcomes() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(outcomes_, {});
}

}  // namespace braid
