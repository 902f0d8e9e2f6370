#include "runtime/sources/weights_checksum.h"

#include <ATen/ops/empty.h>
#include <sys/stat.h>

#include <numeric>

#include "parallel/comm/gather.h"
#include "runtime/checkpoint/stored_slices.h"
#include "runtime/hugging_face/peft_tensors.h"
#include "runtime/sources/saved_model.h"
#include "utils/checksum.h"
#include "utils/files.h"
#include "utils/hash.h"

namespace braid {
namespace {

// Changing this changes the checksums that checkpoints hold.
constexpr int64_t kHashedElements = 1 << 23;

std::optional<SavedModel> try_to_open(const std::string& folder) {
  try {
    return SavedModel::open_hugging_face(folder);
  } catch (const InputError&) {
    return {};
  }
}

// This reader's share of a sum of hashes over boxes of the logical tensors.
uint64_t partial_checksum(const TensorIndex& index, Share reader_share) {
  TensorReader reader(index);
  const at::Tensor buffer = at::empty({kHashedElements}, at::kFloat);
  uint64_t sum = 0;
  int64_t turn = 0;
  for (const auto& [name, tensor] : index.tensors) {
    const Shape& shape = tensor.shape;
    for (const Interval range : cut_between_rows({0, product(shape)}, shape, kHashedElements)) {
      if (turn++ % reader_share.count != reader_share.index) continue;
      for (const Box& box : boxes_of(range, shape)) {
        const at::Tensor values = buffer.narrow(0, 0, box.volume()).view(box.shape());
        reader.read(name, shape, {box, values});
        const std::string_view bytes(static_cast<char*>(values.data_ptr()), values.nbytes());
        sum += named_key(0, slice_key(name, box) + checksum_of(bytes));
      }
    }
  }
  return sum;
}

}  // namespace

std::string pretrained_checksum(const std::string& folder, const Mesh& mesh) {
  const std::optional<SavedModel> saved = try_to_open(folder);
  HostAllGather opened = HostAllGather::of(mesh.world(), mesh.device(), saved.has_value());
  const std::span<const bool> can_read = opened.read<bool>();
  Share share;
  share.index = static_cast<int>(std::ranges::count(can_read.first(mesh.rank()), true));
  share.count = static_cast<int>(std::ranges::count(can_read, true));
  if (share.count == 0) return "";
  const uint64_t own = saved ? partial_checksum(saved->manifest.index, share) : 0;
  HostAllGather parts = HostAllGather::of(mesh.world(), mesh.device(), own);
  const std::span<const uint64_t> sums = parts.read<uint64_t>();
  return concat(std::hex, std::reduce(sums.begin(), sums.end()));
}

std::string pretrained_stamp(const std::string& folder) {
  std::vector<std::string> files;
  std::error_code ignored;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder, ignored)) {
    struct stat status{};
    if (file.extension() != ".safetensors" || stat(file.c_str(), &status) != 0) continue;
    files.push_back(concat(file.filename(), ' ', status.st_ino, ' ', status.st_size, ' ',
                           status.st_ctim.tv_sec, '.', status.st_ctim.tv_nsec));
  }
  std::ranges::sort(files);
  return files.empty() ? "" : checksum_of(join(files, "\n"));
}

std::string adapter_checksum(const std::filesystem::path& folder) {
  if (!is_present(folder / kPeftWeightsName)) return "";
  const InputFile file(folder / kPeftWeightsName);
  std::string all;
  for (int64_t done = 0; done < file.size(); done += kHashedElements) {
    std::string bytes(std::min(kHashedElements, file.size() - done), 0);
    file.read(done, bytes);
    all += checksum_of(bytes);
  }
  return checksum_of(all);
}

std::string checksum_of_checkpoint_in(const std::filesystem::path& folder) {
  try {
    return checkpoint_checksum(read_manifest(folder));
  } catch (const UnreadableFile&) {
    return "";
  }
}

std::string checkpoint_checksum(const Manifest& manifest) {
  std::string all;
  for (const auto& [name, tensor] : manifest.index.tensors) {
    if (!name.starts_with(weights_name(""))) continue;
    for (const StoredSlice& slice : tensor.slices) all += slice.checksum.value_or("");
  }
  if (!all.empty()) return checksum_of(all);
  // Since version 2, the slices' checksums are in the headers.
  for (const StoredFile& file : manifest.index.files)
    all += file.integrity ? file.integrity->header_checksum : "";
  return checksum_of(all);
}

}  // namespace braid
