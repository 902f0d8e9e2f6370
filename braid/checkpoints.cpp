#include "braid/checkpoints.h"

#include "braid/module_checkpoint.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/checkpoint/training_state.h"
#include "runtime/monitor/run_lock.h"
#include "runtime/sources/model_source.h"
#include "utils/printable.h"

namespace braid {
namespace {

Json layer_names(Engine& engine) {
  Json names = Json::array();
  std::set<std::string> seen;
  for (const LayerSpec& layer : engine.stage().specs()) {
    if (!seen.insert(layer.name).second)
      throw InputError("two layers are named '", layer.name, "', and a checkpoint goes by names");
    names.push_back(layer.name);
  }
  return names;
}

void warn(const std::string& text) { std::cerr << "braid: warning: " << printable(text) << '\n'; }

// Returns the checkpoint's step, or 0 if there is none.
int64_t load_newest(const std::filesystem::path& run, const Mesh& mesh, Engine& engine) {
  const ModelSource source =
      (mesh.rank() == 0 ? ModelSource::of_run(run) : ModelSource()).broadcast(mesh);
  if (source.folders.empty()) return 0;
  int64_t step = 0;
  std::string loaded;
  std::vector<SkippedCheckpoint> damaged;
  SavedModuleState modules;
  const auto load = [&](const std::string& folder) {
    const Manifest manifest = read_manifest(folder);
    if (!manifest.config.contains(kOwnModelKey) ||
        manifest.config.at(kOwnModelKey) != layer_names(engine))
      throw InputError("'", folder, "' is of a model with other layers; use another folder");
    TensorReader reader(manifest.index);
    reader.read(model_state(engine));
    load_optimizer_state(manifest.index, reader, engine);
    modules = SavedModuleState::read(manifest, reader, engine);
    step = manifest.step;
    loaded = folder;
  };
  read_newest_intact(source, mesh, load,
                     [&](const SkippedCheckpoint& skipped) { damaged.push_back(skipped); });
  engine.optimizer().publish_masters();
  if (const std::optional<std::string> lack = modules.restore(engine))
    warn(concat("'", loaded, "' ", *lack));
  if (mesh.rank() != 0) return step;
  for (const SkippedCheckpoint& skipped : damaged) {
    warn(skipped.text());
    mark_corrupt(skipped.folder, skipped.reason);
  }
  mark_intact(loaded);
  return step;
}

bool is_same_view(const ShardedTensor& one, const ShardedTensor& other) {
  return one.values.const_data_ptr() == other.values.const_data_ptr() &&
         one.placement.shape == other.placement.shape;
}

}  // namespace

struct Checkpoints::Parts {
  Engine& engine;
  at::Device device;
  Json config;
  std::unique_ptr<RunLock> lock;  // rank 0's
  ShardedTensors modules;         // as the saver has them
  Saver saver;
};

Checkpoints::Checkpoints(const Rank& rank, Engine& engine, const std::filesystem::path& folder,
                         int64_t keep) {
  std::unique_ptr<RunLock> lock;
  const RunHandle run(folder);
  if (rank.mesh.rank() == 0) lock = std::make_unique<RunLock>(run);
  step_ = load_newest(folder, rank.mesh, engine);
  const ShardedTensors modules = held_module_state(engine);
  const Json config{{kOwnModelKey, layer_names(engine)}, {"checkpoint", {{"keep", keep}}}};
  parts_ = std::unique_ptr<Parts>(new Parts{
      engine, rank.mesh.device(), config, std::move(lock), modules,
      Saver(rank.mesh, rank.store, joined(modules, training_state(engine)), run, {.keep = keep})});
}

Checkpoints::~Checkpoints() = default;

void Checkpoints::save(int64_t step) {
  require(step > step_, "step ", step, " cannot be saved after step ", step_);
  finish();
  // A module may have reallocated a buffer since the last save.
  if (ShardedTensors modules = held_module_state(parts_->engine);
      !std::ranges::equal(modules, parts_->modules, is_same_view)) {
    parts_->saver.replace_state(joined(modules, training_state(parts_->engine)));
    parts_->modules = std::move(modules);
  }
  parts_->saver.save_async(
      {{step, parts_->config, Json::object()}, true, DeviceEvent(parts_->device)});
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
