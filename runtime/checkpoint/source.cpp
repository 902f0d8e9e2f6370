#include "runtime/checkpoint/source.h"

#include "parallel/comm/gather.h"
#include "runtime/checkpoint/catalog.h"
#include "runtime/hugging_face/model_config.h"
#include "runtime/monitor/run_files.h"
#include "utils/input_file.h"

namespace braid {
namespace {

// The lowest rank's, or nothing if all are empty.
std::string first_complaint(const Mesh& mesh, const std::string& own) {
  const std::vector<std::string> all = gather_text(mesh.world(), mesh.device(), own);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  return broadcast_text(mesh.world(), mesh.device(), first != all.end() ? *first : "");
}

}  // namespace

Source Source::of_run(const std::filesystem::path& run) {
  Source source;
  for (const Catalog::Entry& entry : Catalog(run).list()) source.folders.push_back(entry.folder);
  return source;
}

Source Source::at(const std::filesystem::path& path, std::string_view role) {
  std::error_code error;
  if (!is_directory(path, error)) {
    throw InputError(role, ": '", path.string(), "' is not a folder",
                     error ? ": " + error.message() : "");
  }
  const auto has = [&](const char* name) { return exists(path / name, error); };
  const std::filesystem::path real = canonical(path);
  const bool is_catalog = Catalog(real.parent_path()).folder() == real;
  if (Source run = of_run(is_catalog ? real.parent_path() : path); !run.folders.empty()) return run;
  if (has(kMetricsName) || is_catalog) {
    throw InputError(role, ": the run in '", path.string(), "' has no checkpoint yet");
  }
  if (has(kModelConfigName)) return {Kind::hugging_face, {path}};
  if (has(kManifestName) || real.filename().string().starts_with("step-"))
    return {Kind::checkpoint, {path}};
  throw InputError(
      role, ": '", path.string(),
      "' is not a run, a checkpoint or a Hugging Face folder: it has no checkpoints/, ",
      kManifestName, " or ", kModelConfigName);
}

SavedModel Source::open(const std::string& folder) const {
  if (kind == Kind::hugging_face) return SavedModel::open_hugging_face(folder);
  SavedModel saved = SavedModel::open_checkpoint(folder);
  const int64_t step = saved.manifest.step;
  if (kind == Kind::run && Catalog("").folder_of(step).filename() != saved.folder.filename()) {
    throw UnreadableFile(saved.manifest.index.source, "is of step ", step,
                         ", which is not what its folder is named");
  }
  return saved;
}

Source Source::agreed(const Mesh& mesh) const {
  // A path may hold any byte but this one.
  std::string text(1, static_cast<char>(kind));
  for (const std::string& folder : folders) text += folder + '\0';
  std::istringstream shared(broadcast_text(mesh.world(), mesh.device(), text));
  Source source{static_cast<Kind>(shared.get())};
  for (std::string folder; std::getline(shared, folder, '\0');) source.folders.push_back(folder);
  return source;
}

void load_newest_intact(const Source& source, const Mesh& mesh,
                        const std::function<void(const SavedModel&)>& load,
                        const std::function<void(const PassedOver&)>& warn) {
  read_newest_intact(
      source, mesh, [&](const std::string& folder) { load(source.open(folder)); }, warn);
}

void read_newest_intact(const Source& source, const Mesh& mesh,
                        const std::function<void(const std::string& folder)>& read,
                        const std::function<void(const PassedOver&)>& warn) {
  std::string first_reason;
  for (const std::string& folder : source.folders) {
    std::string reason;
    try {
      read(folder);
    } catch (const UnreadableFile& error) {
      reason = error.what();
      if (std::error_code ignored;
          source.kind == Source::Kind::run &&
          !std::filesystem::exists(std::filesystem::symlink_status(folder, ignored))) {
        throw std::runtime_error(concat("'", folder,
                                        "' is gone. If its job has just pruned it, try again; if "
                                        "not, this rank lacks rank 0's file system"));
      }
    }
    reason = first_complaint(mesh, reason);
    if (reason.empty()) return;
    if (source.kind != Source::Kind::run) throw InputError(reason);
    if (source.folders.size() > 1) warn({folder, reason});
    if (first_reason.empty()) first_reason = reason;
  }
  throw InputError("the run has ", counted(std::ssize(source.folders), "checkpoint"),
                   ", and none is intact. In the newest, ", first_reason,
                   ". Nothing was changed: put a good copy back, or use another run folder");
}

}  // namespace braid
