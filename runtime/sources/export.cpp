#include "runtime/sources/export.h"

#include <iomanip>

#include "runtime/hugging_face/export_tokenizer.h"
#include "runtime/hugging_face/import_weights.h"
#include "runtime/hugging_face/tensor_names.h"
#include "runtime/sources/export_config.h"

namespace braid {
namespace {

struct ExportedTensor {
  TensorEntry entry;
  std::function<void(const at::Tensor&)> fill;
};

struct WeightFile {
  std::vector<TensorEntry> entries;
  int64_t bytes = 0;
};

void read_hub_tensor(TensorReader& reader, const HubTensor& tensor, const at::Tensor& values) {
  const std::string name = weights_name(tensor.parameter);
  if (tensor.experts == 0)
    reader.read(name, tensor.whole, {tensor.box, tensor.transposed ? values.t() : values});
  for (int64_t expert = 0; expert < tensor.experts; ++expert) {
    for (const TensorSlice& slice : tensor.slices_of(expert, values[expert]))
      reader.read(name, tensor.whole, slice);
  }
}

// The name of any tensor of a multimodal model's other parts; absent if the model is only text.
std::optional<std::string> other_modality(const SavedModel& saved) {
  const std::optional<Wrapper>& wrapper = saved.model.family->wrapper;
  for (const TensorEntry& entry : carried_tensors(saved.manifest.index)) {
    if (wrapper && is_carried(entry.name, *wrapper)) return entry.name;
  }
  return {};
}

// The language model's names follow those of the carried tensors, which keep their dtypes too.
std::vector<ExportedTensor> tensors_to_export(const SavedModel& saved, TensorReader& reader,
                                              c10::ScalarType dtype) {
  const std::optional<Wrapper>& wrapper = saved.model.family->wrapper;
  std::string prefix = "model.";
  if (const std::optional<std::string> other = other_modality(saved); other && wrapper)
    prefix = other->starts_with(prefix) ? wrapper->prefix : wrapper->older_prefix;
  std::vector<ExportedTensor> tensors;
  for (const HubTensor& tensor : hub_tensors(saved.model)) {
    tensors.push_back(
        {{wrapped_name(tensor.name, prefix), tensor.is_buffer() ? c10::kFloat : dtype,
          tensor.stored_shape()},
         [&reader, tensor](const at::Tensor& values) { read_hub_tensor(reader, tensor, values); }});
  }
  for (const TensorEntry& entry : carried_tensors(saved.manifest.index)) {
    tensors.push_back({entry, [&reader, entry](const at::Tensor& values) {
                         reader.read(carried_name(entry.name), entry.shape,
                                     {Box::whole(entry.shape), values});
                       }});
  }
  return tensors;
}

std::vector<WeightFile> plan_files(const std::vector<ExportedTensor>& tensors, int64_t file_bytes) {
  std::vector<WeightFile> files;
  for (const auto& [entry, fill] : tensors) {
    if (files.empty() || files.back().bytes + entry.bytes() > file_bytes) files.emplace_back();
    files.back().entries.push_back(entry);
    files.back().bytes += entry.bytes();
  }
  return files;
}

Json config_to_export(const SavedModel& saved, const Tokenizer& tokenizer, c10::ScalarType dtype) {
  const SortedJson origin = tokenizer.object_in(kModelConfigName);
  return other_modality(saved) ? export_wrapper_config(saved.model, torch_name(dtype), origin)
                               : export_config(saved.model, torch_name(dtype), origin);
}

std::string weight_file_name(size_t index, size_t count) {
  if (count == 1) return kHubWeightsName;
  return concat("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".safetensors");
}

}  // namespace

Tokenizer tokenizer_to_export(const Tokenizer& own, const ExportOptions& options,
                              std::vector<std::string>& notices) {
  if (!options.tokenizer) return own;
  Tokenizer tokenizer = own;
  tokenizer.replace_vocabulary(*options.tokenizer);
  if (const std::optional<std::string> how = own.conflict_with(tokenizer)) {
    notices.push_back(
        "the model's own tokenizer and --tokenizer disagree, so the export may give nonsense: " +
        *how);
    return tokenizer;
  }
  tokenizer.take_added_tokens(own);
  if (!tokenizer.stop_tokens().empty()) tokenizer.adopt_chat_template(own);
  return tokenizer;
}

ExportSummary export_model(const SavedModel& saved, const std::filesystem::path& folder,
                           const ExportOptions& options) {
  if (const std::optional<std::string> reason = export_error(saved.model))
    throw InputError("this model cannot be exported: ", *reason);
  TensorReader reader(saved.manifest.index);
  reader.open_all_files();
  std::vector<std::string> notices;
  const Tokenizer tokenizer = tokenizer_to_export(saved.read_tokenizer(reader), options, notices);
  const Json config = config_to_export(saved, tokenizer, options.dtype);
  const std::vector<ExportedTensor> tensors = tensors_to_export(saved, reader, options.dtype);
  const std::vector<WeightFile> files = plan_files(tensors, options.file_bytes);
  ExportSummary summary{.weight_files = std::ssize(files),
                        .has_tokenizer = tokenizer.has_vocabulary(),
                        .notices = notices};
  ExportFolder destination(folder);
  SortedJson index;
  auto next = tensors.begin();
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string name = weight_file_name(i, files.size());
    destination.add_tensors(name, files[i].entries,
                            [&](size_t, const at::Tensor& values) { next++->fill(values); });
    for (const TensorEntry& entry : files[i].entries) index["weight_map"][entry.name] = name;
    summary.bytes += files[i].bytes;
  }
  index["metadata"]["total_size"] = summary.bytes;
  if (files.size() > 1) destination.add_text(kHubIndexName, index.dump(2) + '\n');

  for (const auto& [name, text] : exported_files(tokenizer, config.at("model_type")))
    destination.add_text(name, text);
  destination.add_text(kModelConfigName, json_text(config, 2) + '\n');
  destination.publish();
  if (const auto notice = retokenizing_notice(tokenizer, saved.model.family))
    summary.notices.push_back(*notice);
  return summary;
}

}  // namespace braid
