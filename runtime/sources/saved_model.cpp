#include "runtime/sources/saved_model.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "runtime/checkpoint/training_progress.h"
#include "runtime/checkpoint/untrusted_json.h"
#include "runtime/hugging_face/import_weights.h"
#include "runtime/model/specs.h"
#include "runtime/sources/load_config.h"

namespace braid {
namespace {

std::string tokenizer_tensor_name(const std::string& file) { return "tokenizer/" + file; }

at::Tensor view_of_text(std::string& text) {
  return at::from_blob(text.data(), {std::ssize(text)}, at::kByte);
}

std::optional<BaseModel> base_in(const Manifest& manifest) {
  if (!manifest.state.contains("base")) return {};
  return read_untrusted(
      manifest.index.source, json_text(manifest.state.at("base")), [](const SortedJson& json) {
        return BaseModel{json.at("name"), json.at("folder"), json.at("checksum"), json.at("stamp")};
      });
}

}  // namespace

Json BaseModel::json() const {
  return {{"name", name}, {"folder", folder}, {"checksum", checksum}, {"stamp", stamp}};
}

SavedModel SavedModel::open_checkpoint(const std::filesystem::path& folder) {
  return of_manifest(read_manifest(folder), folder);
}

SavedModel SavedModel::of_manifest(Manifest manifest, const std::filesystem::path& folder) {
  SavedModel saved{.folder = folder, .manifest = std::move(manifest)};
  if (saved.manifest.config.contains(kOwnModelKey)) {
    throw InputError(
        "'", folder.string(),
        "' was saved through Braid's library, by a program that alone knows its model");
  }
  saved.model = load_saved_model(saved.manifest.config, saved.manifest.index.source);
  saved.base = base_in(saved.manifest);
  for (const Placement& parameter : logical_state({saved.model, 1})) {
    const std::string name = weights_name(parameter.name);
    if (saved.base && parameter.is_frozen && !saved.manifest.index.tensors.contains(name)) {
      saved.in_base.insert(parameter.name);
    } else {
      saved.manifest.index.at(name, parameter.shape);
    }
  }
  return saved;
}

SavedModel SavedModel::open_hugging_face(const std::filesystem::path& folder) {
  SavedModel saved{folder, load_hugging_face_model(folder)};
  saved.manifest.index = index_hugging_face_weights(folder, saved.model);
  return saved;
}

std::optional<std::string> SavedModel::caveat() const {
  if (!manifest.state.contains("islands") || !TrainingProgress::of(manifest).islands_differ())
    return {};
  return "this step is between two outer syncs of the islands, so these are the first one's "
         "weights";
}

c10::ScalarType SavedModel::dtype() const {
  if (!is_checkpoint())
    return manifest.index.tensors.at(weights_name("embedding.tokens")).slices.at(0).dtype;
  const Json precision = manifest.config.value("/train/precision"_json_pointer, Json());
  return precision == "fp32" ? c10::kFloat : c10::kBFloat16;
}

Tokenizer SavedModel::read_tokenizer(TensorReader& reader) const {
  if (!is_checkpoint()) return Tokenizer::in_folder(folder);
  Tokenizer tokenizer;
  ShardedTensors files;
  for (const std::string& name : Tokenizer::file_names()) {
    const auto stored = manifest.index.tensors.find(tokenizer_tensor_name(name));
    if (stored == manifest.index.tensors.end()) continue;
    std::string& text = tokenizer.files[name];
    text.resize(std::min(product(stored->second.shape), Tokenizer::kLargestFile));
    files.push_back(ShardedTensor::whole(stored->first, view_of_text(text), /*writes=*/false));
  }
  reader.read(files);
  return tokenizer;
}

ShardedTensors SavedModel::read_carried(TensorReader& reader, Share ranks) const {
  ShardedTensors own;
  for (int turn = 0; const auto& [name, dtype, shape] : carried_tensors(manifest.index)) {
    if (turn++ % ranks.count != ranks.index) continue;
    own.push_back(ShardedTensor::whole(carried_name(name), at::empty(shape, dtype), true));
  }
  reader.read(own);
  return own;
}

ShardedTensors tokenizer_tensors(const Tokenizer& tokenizer) {
  ShardedTensors files;
  for (auto [name, text] : tokenizer.files) {
    files.push_back(ShardedTensor::whole(tokenizer_tensor_name(name), view_of_text(text).clone(),
                                         /*writes=*/true));
  }
  return files;
}

}  // namespace braid
