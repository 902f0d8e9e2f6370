#include "runtime/sources/base_model.h"

#include "parallel/comm/gather.h"
#include "runtime/config/changes.h"
#include "runtime/hugging_face/hub.h"
#include "runtime/hugging_face/import_weights.h"
#include "runtime/sources/derived_weights.h"
#include "runtime/sources/vocabulary_growth.h"
#include "runtime/sources/weights_checksum.h"

namespace braid {
namespace {

template <class... Parts>
InputError base_error(const BaseModel& base, const BasePlace& place, const Parts&... what) {
  return InputError("the checkpoint has only what was trained, and needs its base model, '",
                    base.name, "'", what..., ". Give that model's folder as ", place.option);
}

std::string locate_base(const BaseModel& base, const BasePlace& place) {
  const auto has_weights = [](const std::string& folder) {
    return !pretrained_stamp(folder).empty();
  };
  if (place.folder && has_weights(*place.folder)) return *place.folder;
  if (place.folder && *place.folder != base.name && !is_pinned(base.name))
    throw base_error(base, place, ", but '", *place.folder, "' has no weights");
  for (const std::string& folder : {base.folder, base.name}) {
    if (has_weights(folder)) return folder;
  }
  if (is_pinned(base.name)) return folder_named(base.name, HubPart::weights, "the base model");
  throw base_error(base, place, ", which is no longer in '", base.folder, "'");
}

}  // namespace

BasePlace base_place_of(const Config& config) {
  const std::optional<std::string>& name = config.model.pretrained;
  return {name ? std::optional(config.folder_of(*name)) : std::nullopt, "model.pretrained"};
}

SavedModel with_base(SavedModel saved, const BasePlace& place) {
  if (!saved.base || !saved.is_checkpoint()) return saved;
  BaseModel& base = *saved.base;
  base.folder = std::filesystem::absolute(locate_base(base, place));
  const auto unreadable = [base, place](const InputError& error) {
    return base_error(base, place, ", but ", error.what());
  };
  SavedModel found;
  try {
    found = resized_for(SavedModel::open_hugging_face(base.folder), saved.model);
  } catch (const InputError& error) {
    throw unreadable(error);
  }
  if (const std::vector<Change> changes = shape_changes(found.model, saved.model); !changes.empty())
    throw base_error(base, place, ", but '", base.folder,
                     "' has another shape: ", differences_text(changes));
  const WeightsReader reader(found.manifest.index);
  const auto reader_of = [&](const std::string& name) {
    return [=](const TensorSlice& target) {
      try {
        reader.read_tensor(name, target);
      } catch (const UnreadableFile& error) {
        throw unreadable(error);
      }
    };
  };
  for (const std::string& parameter : saved.in_base)
    derive_weights(saved, parameter, reader.shape_of(parameter),
                   reader_of(weights_name(parameter)));
  for (const auto& [name, dtype, shape] : carried_tensors(found.manifest.index)) {
    saved.manifest.index.tensors[carried_name(name)] = {
        .shape = shape, .dtype = dtype, .derive = reader_of(carried_name(name))};
  }
  return saved;
}

void verify_base(BaseModel& base, const BasePlace& place, const Mesh& mesh) {
  const std::string stamp = broadcast_text(mesh.world(), mesh.device(),
                                           mesh.rank() == 0 ? pretrained_stamp(base.folder) : "");
  if (stamp == base.stamp) return;
  std::string checksum;
  try {
    checksum = pretrained_checksum(base.folder, mesh);
  } catch (const UnreadableFile& error) {
    throw base_error(base, place, ", but ", error.what());
  }
  if (checksum != base.checksum)
    throw base_error(base, place, ", but the weights in '", base.folder,
                     "' are not those that the run began from");
  base.stamp = stamp;
}

SavedModel with_verified_base(SavedModel saved, const BasePlace& place) {
  saved = with_base(std::move(saved), place);
  if (saved.base) verify_base(*saved.base, place, Mesh({}, 0, at::kCPU, nullptr));
  return saved;
}

}  // namespace braid
