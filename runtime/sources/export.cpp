#include "runtime/sources/export.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/empty.h>

#include <iomanip>

#include "runtime/hugging_face/export_tokenizer.h"
#include "runtime/hugging_face/tensor_names.h"
#include "runtime/sources/export_config.h"
#include "utils/output_file.h"

namespace braid {
namespace {

constexpr const char* kUnfinishedName = ".unfinished-export";

// Stages files in a subfolder of the target, so on its file system, and moves them up at the end.
class Destination {
 public:
  explicit Destination(std::filesystem::path folder) : folder_(std::move(folder)) {
    try {
      is_new_ = create_directories(folder_);
      for (const std::filesystem::path& item : std::filesystem::directory_iterator(folder_)) {
        if (item.filename() == kUnfinishedName) continue;
        throw InputError("'", folder_.string(), "' is not empty (it has ", item.filename().string(),
                         "), and an export replaces nothing. Give a new folder");
      }
      remove_all(staging_folder());
      create_directory(staging_folder());
    } catch (const std::system_error& error) {
      throw InputError("cannot write in '", folder_.string(), "': ", error.code().message());
    }
  }
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;

  ~Destination() {
    std::error_code ignored;
    remove_all(staging_folder(), ignored);
    if (is_new_) remove(folder_, ignored);  // only if it is empty
  }

  std::filesystem::path add(const std::string& name) {
    std::filesystem::path file = staging_folder() / name;
    create_directories(file.parent_path());
    names_.push_back(*std::filesystem::path(name).begin());
    return file;
  }

  // Moves the files in the order that they were added.
  void publish() const {
    for (const std::string& name : names_) rename(staging_folder() / name, folder_ / name);
    sync_folder(folder_);
  }

 private:
  std::filesystem::path staging_folder() const { return folder_ / kUnfinishedName; }

  std::filesystem::path folder_;
  bool is_new_ = false;
  std::vector<std::string> names_;
};

struct WeightFile {
  std::vector<HubTensor> tensors;
  std::vector<TensorEntry> entries;
  int64_t bytes = 0;
};

std::vector<WeightFile> plan_files(const ModelConfig& model, const ExportOptions& options) {
  std::vector<WeightFile> files;
  for (const HubTensor& tensor : hub_tensors(model)) {
    const TensorEntry entry{tensor.name, options.dtype, tensor.stored_shape()};
    if (files.empty() || files.back().bytes + entry.bytes() > options.file_bytes)
      files.emplace_back();
    files.back().tensors.push_back(tensor);
    files.back().entries.push_back(entry);
    files.back().bytes += entry.bytes();
  }
  return files;
}

void check_finite(const at::Tensor& values, const std::string& name) {
  const auto [least, most] = at::aminmax(values);
  if (std::isfinite(least.item<double>()) && std::isfinite(most.item<double>())) return;
  throw InputError(
      name, " is not finite in ", torch_name(values.scalar_type()),
      values.scalar_type() == at::kHalf ? "; try --dtype bf16" : "; export an earlier checkpoint");
}

void write_weights(const WeightFile& file, TensorReader& reader,
                   const std::filesystem::path& path) {
  const TensorEntry& largest = *std::ranges::max_element(file.entries, {}, &TensorEntry::bytes);
  const at::Tensor buffer = at::empty({product(largest.shape)}, largest.dtype);
  const std::string header = safetensors_header(file.entries);
  OutputFile output(path, std::ssize(header) + file.bytes);
  output.write(header);
  for (const HubTensor& tensor : file.tensors) {
    const at::Tensor values = buffer.narrow(0, 0, tensor.box.volume()).view(tensor.stored_shape());
    const TensorSlice target{tensor.box, tensor.transposed ? values.t() : values};
    reader.read(weights_name(tensor.parameter), tensor.whole, target);
    check_finite(values, tensor.name);
    output.write({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  output.finish();
}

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

std::string weight_file_name(size_t index, size_t count) {
  if (count == 1) return kHubWeightsName;
  return concat("model-", std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".safetensors");
}

}  // namespace

std::string torch_name(c10::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

ExportSummary export_model(const SavedModel& saved, const std::filesystem::path& folder,
                           const ExportOptions& options) {
  if (const std::optional<std::string> reason = export_error(saved.model))
    throw InputError("this model cannot be exported: ", *reason);
  TensorReader reader(saved.manifest.index);
  reader.open_all_files();
  std::vector<std::string> notices;
  const Tokenizer tokenizer = tokenizer_to_export(saved.read_tokenizer(reader), options, notices);
  const std::vector<WeightFile> files = plan_files(saved.model, options);
  ExportSummary summary{.weight_files = std::ssize(files),
                        .has_tokenizer = tokenizer.has_vocabulary(),
                        .notices = notices};
  Destination destination(folder);
  SortedJson index;
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string name = weight_file_name(i, files.size());
    write_weights(files[i], reader, destination.add(name));
    for (const HubTensor& tensor : files[i].tensors) index["weight_map"][tensor.name] = name;
    summary.bytes += files[i].bytes;
  }
  index["metadata"]["total_size"] = summary.bytes;
  if (files.size() > 1) write_new_file(destination.add(kHubIndexName), index.dump(2) + '\n');

  const Json config =
      export_config(saved.model, torch_name(options.dtype), tokenizer.object_in(kModelConfigName));
  for (const auto& [name, text] : exported_files(tokenizer, config.at("model_type")))
    write_new_file(destination.add(name), text);
  write_new_file(destination.add(kModelConfigName), json_text(config, 2) + '\n');
  destination.publish();
  if (const auto notice = retokenizing_notice(tokenizer, config.at("model_type")))
    summary.notices.push_back(*notice);
  return summary;
}

}  // namespace braid
