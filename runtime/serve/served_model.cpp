#include "runtime/serve/served_model.h"

#include <bit>
#include <future>

#include "runtime/checkpoint/catalog.h"
#include "runtime/checkpoint/lease.h"
#include "utils/host.h"

namespace braid {
namespace {

Architecture served_architecture(const ModelConfig& model, const ServingOptions& options) {
  return {model, std::min(model.positions.value_or(1), options.context.value_or(INT64_MAX))};
}

}  // namespace

ServedModel::ServedModel(const SavedModel& saved, TensorReader& reader,
                         const ServingOptions& options, std::shared_ptr<Codec> its_codec)
    : decoder(served_architecture(saved.model, options), options.device, options.dtype),
      codec(std::move(its_codec)),
      step(saved.is_checkpoint() ? std::optional(saved.manifest.step) : std::nullopt),
      loaded_at(unix_time()) {
  reader.read(held_weights(decoder.parameters()));
}

std::shared_ptr<ServedModel> CurrentModel::get() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void CurrentModel::load(const Source& source) {
  load_newest_intact(
      source, Mesh({}, 0, at::kCPU, nullptr), [&](const SavedModel& saved) { install(saved); },
      [&](const PassedOver& passed) { warn_(passed.text()); });
}

void CurrentModel::follow(const std::filesystem::path& run) {
  if (!previous_.expired()) return;
  std::vector<Catalog::Entry> entries;
  try {
    entries = Catalog(run).list();
    std::erase_if(entries, std::mem_fn(&Catalog::Entry::is_passed_over));
  } catch (const std::exception& error) {
    entries.clear();
    if (++looks_[{run, {}}] == 1) warn_(error.what());
  }
  const int64_t step = current_ ? current_->step.value_or(0) : -1;
  for (const Catalog::Entry& entry : entries) {
    // The newest may be of an earlier step, in a run that has been rolled back or begun again.
    if (entry.step <= step && &entry != &entries.front()) return;
    const Version version = version_of(entry.folder);
    if (version == version_ || try_to_move_to(version)) return;
  }
}

CurrentModel::Version CurrentModel::version_of(const std::filesystem::path& folder) {
  std::error_code gone;
  return {weakly_canonical(folder, gone), last_write_time(folder / kManifestName, gone)};
}

// One that fails may be half copied, or may want memory that is in use, so it is tried again, ever
// more rarely.
bool CurrentModel::try_to_move_to(const Version& version) {
  const uint64_t looks = ++looks_[version];
  if (!std::has_single_bit(looks)) return false;
  const std::optional<Lease> lease = Lease::to_read(version.first);
  if (!lease) return false;  // it has just been pruned, so there is a newer one
  try {
    install(SavedModel::open_checkpoint(version.first));
    return true;
  } catch (const std::exception& error) {
    if (looks == 1) warn_(PassedOver{version.first, error.what()}.text());
    return false;
  }
}

std::shared_ptr<Codec> CurrentModel::codec_for(Codec::Model model) {
  if (codec_ && codec_->model() == model) return codec_;
  codec_ = std::make_shared<Codec>(std::move(model));
  const std::optional<std::string>& reason = codec_->why_no_text();
  if (reason && codec_->model().tokenizer.has_vocabulary())
    warn_("serving token ids, and no text: " + *reason);
  return codec_;
}

void CurrentModel::install(const SavedModel& saved) {
  const Version version = version_of(saved.folder);
  TensorReader reader(saved.manifest.index);
  reader.open_all_files();
  const std::shared_ptr<Codec> codec = codec_for(Codec::Model::of(saved, reader));
  // On a thread that ends, and its OpenMP team with it. While there are more such threads than
  // cores, the batcher's sleep between operations, where they would have spun.
  std::shared_ptr<ServedModel> model =
      std::async(std::launch::async, [&] {
        return std::make_shared<ServedModel>(saved, reader, options_, codec);
      }).get();
  const std::string step = model->step ? concat("step ", *model->step, " from ") : "";
  {
    const std::scoped_lock lock(mutex_);
    current_.swap(model);
  }
  previous_ = model;
  version_ = version;
  looks_.erase(version);
  tell_(concat("loaded  ", step, saved.folder.string()));
  if (const std::optional<std::string> caveat = saved.caveat()) warn_(*caveat);
}

}  // namespace braid
