#include "runtime/checkpoint/shard.h"

#include <ATen/ops/zeros.h>

#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/safetensors.h"
#include "utils/checksum.h"
#include "utils/output_file.h"

namespace braid {
namespace {

// LibTorch rounds pinned memory up to a power of two, so one block could waste nearly its own size.
constexpr int64_t kSlabBytes = 256 << 20;
constexpr int64_t kCacheLine = 64;

}  // namespace

Shard::Shard(const ShardedTensors& state) {
  for (const ShardedTensor& tensor : state) {
    for (const TensorSlice& slice : tensor.written_slices())
      parts_.push_back({tensor.name, tensor.placement.shape, slice});
  }
}

int64_t Shard::bytes() const {
  size_t sum = 0;
  for (const Part& part : parts_) sum += part.slice.values.nbytes();
  return static_cast<int64_t>(sum);
}

Shard Shard::make_host_copy() const {
  const bool pinned = !parts_.empty() && parts_.front().slice.values.is_cuda();
  int64_t most_needed = bytes() + kCacheLine * std::ssize(parts_);
  Shard copy = *this;
  at::Tensor room = at::zeros({0}, at::kByte);
  for (Part& part : copy.parts_) {
    at::Tensor& values = part.slice.values;
    const auto size = static_cast<int64_t>(values.nbytes());
    if (room.numel() < size) {
      room = at::zeros({std::min(most_needed, kSlabBytes)},
                       at::dtype(at::kByte).pinned_memory(pinned));
    }
    values = room.narrow(0, 0, size).view(values.scalar_type()).view(values.sizes());
    room = room.slice(0, round_up(size, kCacheLine));
    most_needed -= round_up(size, kCacheLine);
  }
  return copy;
}

void Shard::copy_from(const Shard& live) const {
  for (size_t i = 0; i < parts_.size(); ++i)
    parts_[i].slice.values.copy_(live.parts_[i].slice.values, /*non_blocking=*/true);
}

TensorIndex Shard::write(const std::filesystem::path& file) const {
  if (parts_.empty()) return {};
  std::vector<TensorEntry> entries;
  entries.reserve(parts_.size());
  for (const auto& [tensor, whole, slice] : parts_) {
    entries.push_back(
        {slice_key(tensor, slice.box), slice.values.scalar_type(), slice.box.shape()});
  }
  const std::string header = safetensors_header(entries);
  const int64_t size = std::ssize(header) + bytes();
  TensorIndex index{.files = {{file, {{size, checksum_of(header)}}}}};
  OutputFile output(file, size);
  output.write(header);
  for (size_t i = 0; i < parts_.size(); ++i) {
    const at::Tensor dense = parts_[i].slice.values.cpu().contiguous();
    const std::string_view data(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
    StoredTensor& stored = index.tensors[parts_[i].tensor];
    stored.shape = parts_[i].whole;
    stored.slices.push_back(
        {parts_[i].slice.box, 0, entries[i].name, entries[i].dtype, checksum_of(data)});
    output.write(data);
  }
  output.finish();
  return index;
}

}  // namespace braid
