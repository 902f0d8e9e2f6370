#include "runtime/train/reference_file.h"

#include <ATen/ops/from_blob.h>

#include "parallel/comm/gather.h"
#include "utils/checksum.h"
#include "utils/files.h"
#include "utils/run_files.h"

namespace braid {
namespace {

struct TensorBytes {
  std::string keys;
  std::string log_probs;
};

std::string keys_name(const Reference& reference) { return reference.model.id + "/keys"; }
std::string log_probs_name(const Reference& reference) { return reference.model.id + "/log_probs"; }

std::string bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

// Empty unless the file has that tensor, intact.
std::string read_tensor(const SafetensorsFile& file, const std::string& name) {
  const auto found = file.tensors().find(name);
  if (found == file.tensors().end()) return "";
  std::string bytes(found->second.entry.bytes(), 0);
  file.file().read(found->second.offset, bytes);
  return found->second.checksum == checksum_of(bytes) ? bytes : "";
}

TensorBytes read_tensors(const std::filesystem::path& path, const Reference& reference) {
  try {
    const SafetensorsFile file{InputFile(path)};
    TensorBytes bytes{read_tensor(file, keys_name(reference)),
                      read_tensor(file, log_probs_name(reference))};
    return bytes.log_probs.size() == 2 * bytes.keys.size() ? bytes : TensorBytes();
  } catch (const UnreadableFile&) {
    return {};
  }
}

}  // namespace

void write_reference_file(const RunHandle& run, const Reference& reference) {
  const auto [keys, log_probs] = reference.log_probs.tensors();
  const TensorBytes bytes{bytes_of(keys), bytes_of(log_probs)};
  const std::string header =
      safetensors_header({{keys_name(reference), at::kLong, keys.sizes().vec()},
                          {log_probs_name(reference), at::kDouble, log_probs.sizes().vec()}},
                         {checksum_of(bytes.keys), checksum_of(bytes.log_probs)});
  run.check();
  write_atomically(run.path() / kReferenceName, header + bytes.keys + bytes.log_probs);
}

void read_reference_file(const RunHandle& run, const Mesh& mesh, Reference& reference) {
  TensorBytes bytes =
      mesh.rank() == 0 ? read_tensors(run.path() / kReferenceName, reference) : TensorBytes();
  for (std::string* const part : {&bytes.keys, &bytes.log_probs})
    *part = broadcast_text(mesh.world(), mesh.device(), std::move(*part));
  const auto pairs = static_cast<int64_t>(bytes.keys.size() / sizeof(int64_t));
  reference.log_probs.add({at::from_blob(bytes.keys.data(), {pairs}, at::kLong),
                           at::from_blob(bytes.log_probs.data(), {pairs, 2}, at::kDouble)});
}

}  // namespace braid
