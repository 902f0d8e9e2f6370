#include "runtime/sources/export_folder.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/empty.h>

#include "utils/output_file.h"

namespace braid {
namespace {

constexpr const char* kUnfinishedName = ".unfinished-export";

void check_finite(const at::Tensor& values, const std::string& name) {
  // Only carried tensors are empty or have narrower elements, and those go as they came.
  if (values.numel() == 0 || values.element_size() == 1) return;
  const auto [least, most] = at::aminmax(values);
  if (std::isfinite(least.item<double>()) && std::isfinite(most.item<double>())) return;
  throw InputError(
      name, " is not finite in ", torch_name(values.scalar_type()),
      values.scalar_type() == at::kHalf ? "; try --dtype bf16" : "; export an earlier checkpoint");
}

}  // namespace

ExportFolder::ExportFolder(std::filesystem::path folder) : folder_(std::move(folder)) {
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

ExportFolder::~ExportFolder() {
  std::error_code ignored;
  remove_all(staging_folder(), ignored);
  if (is_new_) remove(folder_, ignored);  // only if it is empty
}

std::filesystem::path ExportFolder::staging_folder() const { return folder_ / kUnfinishedName; }

std::filesystem::path ExportFolder::add(const std::string& name) {
  std::filesystem::path file = staging_folder() / name;
  create_directories(file.parent_path());
  names_.push_back(*std::filesystem::path(name).begin());
  return file;
}

void ExportFolder::add_text(const std::string& name, std::string_view text) {
  write_new_file(add(name), text);
}

void ExportFolder::add_tensors(const std::string& name, const std::vector<TensorEntry>& entries,
                               const std::function<void(size_t, const at::Tensor&)>& fill) {
  const TensorEntry& largest = *std::ranges::max_element(entries, {}, &TensorEntry::bytes);
  const at::Tensor buffer = at::empty({largest.bytes()}, at::kByte);
  const std::string header = safetensors_header(entries);
  int64_t bytes = std::ssize(header);
  for (const TensorEntry& entry : entries) bytes += entry.bytes();
  OutputFile output(add(name), bytes);
  output.write(header);
  for (size_t i = 0; i < entries.size(); ++i) {
    const TensorEntry& entry = entries[i];
    const at::Tensor values =
        buffer.narrow(0, 0, entry.bytes()).zero_().view(entry.dtype).view(entry.shape);
    fill(i, values);
    if (values.is_floating_point()) check_finite(values, entry.name);
    output.write({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  output.finish();
}

void ExportFolder::publish() const {
  for (const std::string& name : names_) rename(staging_folder() / name, folder_ / name);
  sync_folder(folder_);
}

std::string torch_name(c10::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

}  // namespace braid
