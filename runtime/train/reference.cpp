#include "runtime/train/reference.h"

#include <ATen/ops/empty.h>

#include "parallel/weight_init.h"
#include "runtime/checkpoint/catalog.h"
#include "runtime/checkpoint/untrusted_json.h"
#include "runtime/config/keys.h"
#include "runtime/model/specs.h"
#include "runtime/sources/adapted_model.h"
#include "runtime/sources/base_model.h"
#include "runtime/sources/derived_weights.h"
#include "runtime/sources/vocabulary_growth.h"
#include "runtime/sources/weights_checksum.h"
#include "utils/checksum.h"

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReferenceModel, id, pretrained, checkpoint, adapter, seed,
                                   is_base)

namespace {

constexpr const char* kStateKey = "reference";
constexpr const char* kKeysName = "reference/keys";
constexpr const char* kLogProbsName = "reference/log_probs";

// Whether turning the adapters off undoes all that training does.
bool trains_only_adapters(const Architecture& model) {
  const auto is_undone = [](const Placement& parameter) {
    return parameter.is_frozen || parameter.is_adapter;
  };
  return model.routing.bias_rate == 0 && std::ranges::all_of(logical_parameters(model), is_undone);
}

std::string absolute_text(const std::filesystem::path& path) {
  return valid_utf8(std::filesystem::absolute(path).string());
}

InputError not_found(const Provenance::Weights& weights, const char* key) {
  return InputError(
      "this job has pairs for which the run has no reference log-probabilities yet, and the "
      "weights that it began from are no longer in '",
      weights.path, "'. Put them back, give their new place as ", key,
      ", or keep to the run's earlier steps and data");
}

// The config's place comes first, since the weights may have moved there.
std::vector<std::string> places_of(const Provenance::Weights& weights, const Config& config,
                                   const std::optional<std::string>& given) {
  if (!given) return {weights.path};
  return {config.folder_of(*given), weights.path};
}

SavedModel open_pretrained(const Provenance::Weights& weights, const Config& config,
                           const Mesh& mesh) {
  for (const std::string& folder : places_of(weights, config, config.model.pretrained)) {
    if (pretrained_checksum(folder, mesh) == weights.checksum)
      return SavedModel::open_hugging_face(folder);
  }
  throw not_found(weights, "model.pretrained");
}

SavedModel open_checkpoint(const Provenance::Weights& weights, const Config& config,
                           const Mesh& mesh) {
  const std::filesystem::path name = std::filesystem::path(weights.path).filename();
  for (const std::filesystem::path place : places_of(weights, config, config.checkpoint.from)) {
    for (const std::filesystem::path& folder :
         {place, place / name, Catalog(place).folder_of(0).parent_path() / name}) {
      if (checksum_of_checkpoint_in(folder) != weights.checksum) continue;
      const BasePlace base = base_place_of(config);
      SavedModel saved = with_base(SavedModel::open_checkpoint(folder), base);
      if (saved.base) verify_base(*saved.base, base, mesh);
      return saved;
    }
  }
  throw not_found(weights, "checkpoint.from");
}

std::string find_adapter(const Provenance::Weights& weights, const Config& config) {
  for (const std::string& folder : places_of(weights, config, config.model.tuning.lora.from)) {
    if (adapter_checksum(folder) == weights.checksum) return folder;
  }
  throw not_found(weights, "lora.from");
}

// `saved` with fresh weights for `parameters`. Fresh adapters are off.
SavedModel with_drawn(SavedModel saved, const std::vector<Placement>& parameters, int64_t seed) {
  for (const Placement& parameter : parameters) {
    derive_weights(saved, parameter.name, parameter.shape, [=](const TensorSlice& target) {
      draw_weights(parameter, seed, target.box, target.values);
    });
  }
  return saved;
}

}  // namespace

ReferenceModel ReferenceModel::of_new_run(const Config& config, const Provenance& provenance,
                                          const std::optional<std::filesystem::path>& parent) {
  ReferenceModel model{.seed = config.train.seed};
  bool has_fresh_adapters = true;
  if (parent) {
    model.checkpoint = {absolute_text(*parent), provenance.branch.checksum};
    has_fresh_adapters =
        !has_same_adapters(SavedModel::open_checkpoint(*parent).model, config.model);
  } else if (config.model.pretrained) {
    model.pretrained = {absolute_text(config.folder_of(*config.model.pretrained)),
                        provenance.pretrained.checksum};
  }
  if (const std::optional<std::string>& from = config.model.tuning.lora.from)
    model.adapter = {absolute_text(config.folder_of(*from)), provenance.adapter.checksum};
  model.is_base = has_fresh_adapters && model.adapter.path.empty() &&
                  trains_only_adapters(config.architecture());
  const Json keys = config_json(config);
  model.id = checksum_of(json_text(Json::array(
      {model.pretrained.checksum, model.checkpoint.checksum, model.adapter.checksum, model.seed,
       keys.at("model"), keys.at("lora"), keys.at("train").at("precision")})));
  return model;
}

SavedModel ReferenceModel::open(const Config& config, const Mesh& mesh, SavedModel current) const {
  if (is_base) {
    std::vector<Placement> adapters = logical_parameters(config.architecture());
    std::erase_if(adapters, [](const Placement& parameter) { return !parameter.is_adapter; });
    return with_drawn(std::move(current), adapters, seed);
  }
  if (checkpoint.path.empty() && pretrained.path.empty())
    return with_drawn({}, logical_state(config.architecture()), seed);
  Config first = config;
  first.train.seed = seed;
  first.model.tuning.lora.from.reset();
  if (!adapter.path.empty()) first.model.tuning.lora.from = find_adapter(adapter, config);
  SavedModel saved = checkpoint.path.empty() ? open_pretrained(pretrained, config, mesh)
                                             : open_checkpoint(checkpoint, config, mesh);
  return adapted_for(resized_for(std::move(saved), config.model), first);
}

std::optional<Reference> Reference::read(const Manifest& manifest, TensorReader& reader) {
  if (!manifest.state.contains(kStateKey)) return {};
  const TensorIndex& index = manifest.index;
  Reference reference{
      read_untrusted(index.source, json_text(manifest.state.at(kStateKey)),
                     [](const SortedJson& json) { return json.get<ReferenceModel>(); })};
  const auto keys = index.tensors.find(kKeysName);
  const int64_t pairs = keys != index.tensors.end() ? product(keys->second.shape) : 0;
  if (pairs > index.bytes())
    throw UnreadableFile(index.source, "is damaged: ", kKeysName, " is larger than its files");
  const ReferenceLogProbs::Tensors all{at::empty({pairs}, at::kLong),
                                       at::empty({pairs, 2}, at::kDouble)};
  reader.read({ShardedTensor::whole(kKeysName, all.keys, /*writes=*/false),
               ShardedTensor::whole(kLogProbsName, all.log_probs, /*writes=*/false)});
  reference.log_probs.add(all);
  return reference;
}

Json Reference::state() const { return {{kStateKey, Json(SortedJson(model))}}; }

ShardedTensors Reference::tensors(bool writes) const {
  if (!writes) return {};
  const ReferenceLogProbs::Tensors all = log_probs.tensors();
  return {ShardedTensor::whole(kKeysName, all.keys, writes),
          ShardedTensor::whole(kLogProbsName, all.log_probs, writes)};
}

}  // namespace braid
