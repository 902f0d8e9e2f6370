#include "runtime/checkpoint/tensor_reader.h"

#include <ATen/ops/empty.h>

#include "runtime/config/json_text.h"
#include "utils/checksum.h"

namespace braid {
namespace {

// A checkpoint may have more shards than a process may have descriptors.
constexpr size_t kMostOpenFiles = 256;

// The view of `part`, which lies within the slice.
at::Tensor part_of(const TensorSlice& slice, const Box& part) {
  at::Tensor view = slice.values;
  for (int64_t i = 0; i < view.dim(); ++i) {
    view = view.narrow(i, part.sides[i].begin - slice.box.sides[i].begin, part.sides[i].size());
  }
  return view;
}

}  // namespace

SafetensorsFile open_stored_file(const StoredFile& stored) {
  InputFile input(stored.path);
  if (stored.seal && input.size() != stored.seal->bytes) {
    throw UnreadableFile(
        stored.path, input.size() < stored.seal->bytes ? "is cut short" : "is damaged", ": it has ",
        counted(input.size(), "byte"), ", and was saved with ", with_commas(stored.seal->bytes));
  }
  SafetensorsFile file(std::move(input));
  if (stored.seal && file.header_checksum() != stored.seal->header_checksum) {
    throw UnreadableFile(stored.path, "is damaged: its header fails its checksum");
  }
  return file;
}

void TensorReader::read(const HeldTensors& tensors) {
  for (const HeldTensor& tensor : tensors) {
    read(tensor.name, tensor.placement.shape, tensor.held_slices());
  }
}

void TensorReader::read(const std::string& name, const Shape& shape,
                        std::span<const TensorSlice> targets) {
  int64_t unfilled = 0;
  for (const TensorSlice& target : targets) unfilled += target.box.volume();
  for (const StoredSlice& slice : index_.at(name, shape).slices)
    unfilled -= distribute(slice, targets);
  if (unfilled != 0)
    throw UnreadableFile(index_.source, "is damaged: the slices of ", name, " overlap");
}

// Returns how many elements it filled.
int64_t TensorReader::distribute(const StoredSlice& slice, std::span<const TensorSlice> targets) {
  int64_t filled = 0;
  at::Tensor fetched;
  for (const TensorSlice& target : targets) {
    const Box common = slice.box.intersect(target.box);
    if (common.volume() == 0) continue;
    filled += common.volume();
    const at::Tensor view = part_of(target, common);
    if (common == slice.box && !slice.transposed && view.is_cpu() && view.is_contiguous() &&
        view.scalar_type() == slice.dtype) {
      fetch(slice, view);
      continue;
    }
    if (!fetched.defined()) fetched = fetch_to_buffer(slice);
    view.copy_(part_of({slice.box, fetched}, common));
  }
  return filled;
}

at::Tensor TensorReader::fetch_to_buffer(const StoredSlice& slice) {
  Shape shape = slice.box.shape();
  if (slice.transposed) std::ranges::reverse(shape);
  if (!buffer_.defined()) buffer_ = at::empty({kSliceElements}, at::kDouble);
  const at::Tensor stored = buffer_.view(slice.dtype).narrow(0, 0, product(shape)).view(shape);
  fetch(slice, stored);
  return slice.transposed ? stored.t() : stored;
}

void TensorReader::fetch(const StoredSlice& slice, const at::Tensor& destination) {
  const SafetensorsFile& file = open(slice.file);
  const auto found = file.tensors().find(slice.key);
  if (found == file.tensors().end() || found->second.entry.dtype != slice.dtype ||
      product(found->second.entry.shape) < slice.first + destination.numel()) {
    throw UnreadableFile(file.file().path(), "lacks ", excerpt(slice.key), ", which ",
                         index_.source.filename().string(), " says that it has");
  }
  const std::span bytes(static_cast<char*>(destination.data_ptr()), destination.nbytes());
  file.file().read(found->second.offset + slice.first * destination.element_size(), bytes);
  bytes_read_ += std::ssize(bytes);
  if (slice.checksum && checksum_of({bytes.data(), bytes.size()}) != *slice.checksum) {
    throw UnreadableFile(file.file().path(), "is damaged: ", excerpt(slice.key),
                         " fails its checksum");
  }
}

const SafetensorsFile& TensorReader::open(size_t file) {
  if (const auto found = open_.find(file); found != open_.end()) return found->second;
  if (open_.size() == kMostOpenFiles) open_.erase(open_.begin());
  return open_.emplace(file, open_stored_file(index_.files.at(file))).first->second;
}

}  // namespace braid
