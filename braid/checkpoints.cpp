#include "braid/checkpoints.h"

#include "runtime/checkpoint/saver.h"
#include "runtime/checkpoint/source.h"
#include "runtime/monitor/run_lock.h"
#include "runtime/training_state.h"

namespace braid {
namespace {

Json own_model_config(Engine& engine) {
  Json names = Json::array();
  std::set<std::string> seen;
  for (const LayerSpec& layer : engine.stage().specs()) {
    if (!seen.insert(layer.name).second)
      throw InputError("two layers are named '", layer.name, "', and a checkpoint goes by names");
    names.push_back(layer.name);
  }
  return {{kOwnModelKey, names}};
}

void warn(const std::string& text) { std::cerr << "braid: warning: " << text << '\n'; }

// Returns its step.
int64_t load_newest(const std::filesystem::path& run, const Mesh& mesh, Engine& engine) {
  const Source source = (mesh.rank() == 0 ? Source::of_run(run) : Source()).agreed(mesh);
  if (source.folders.empty()) return 0;
  int64_t step = 0;
  std::string loaded;
  std::vector<PassedOver> damaged;
  const auto load = [&](const std::string& folder) {
    const Manifest manifest = read_manifest(folder);
    if (manifest.config != own_model_config(engine))
      throw InputError("'", folder, "' is of a model with other layers; use another folder");
    TensorReader reader(manifest.index);
    restore_state(manifest.index, reader, engine, {1, 1});
    step = manifest.step;
    loaded = folder;
  };
  read_newest_intact(source, mesh, load,
                     [&](const PassedOver& passed) { damaged.push_back(passed); });
  engine.optimizer().publish_masters();
  if (mesh.rank() != 0) return step;
  for (const PassedOver& passed : damaged) {
    warn(passed.text());
    mark_passed_over(passed.folder, passed.reason);
  }
  mark_intact(loaded);
  return step;
}

}  // namespace

struct Checkpoints::Parts {
  at::Device device;
  Json config;
  std::unique_ptr<RunLock> lock;  // rank 0's
  Saver saver;
};

Checkpoints::Checkpoints(const Rank& rank, Engine& engine, const std::filesystem::path& folder,
                         int64_t keep) {
  std::unique_ptr<RunLock> lock;
  const HeldRun run(folder);
  if (rank.mesh.rank() == 0) lock = std::make_unique<RunLock>(run);
  step_ = load_newest(folder, rank.mesh, engine);
  parts_ = std::unique_ptr<Parts>(
      new Parts{rank.mesh.device(), own_model_config(engine), std::move(lock),
                Saver(rank.mesh, rank.store, state_to_save(engine), run, {.keep = keep})});
}

Checkpoints::~Checkpoints() = default;

void Checkpoints::save(int64_t step) {
  require(step > step_, "step ", step, " cannot be saved after step ", step_);
  finish();
  parts_->saver.save_in_background(
      {{step, parts_->config, Json::object()}, true, Instant(parts_->device)});
  step_ = step;
}

void Checkpoints::finish() {
  parts_->saver.finish();
  for (const SaveOutcome& outcome : parts_->saver.take_outcomes()) {
    std::ranges::for_each(outcome.warnings, warn);
    if (!outcome.failure.empty())
      throw std::runtime_error(concat("step ", outcome.step, " was not saved: ", outcome.failure));
  }
}

}  // namespace braid
