#include "parallel/comm/gather.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstring>

namespace braid {
namespace {

// Bounds the device memory that gathering text takes, whatever the size of the job.
constexpr size_t kTextBytesAtOnce = 16 << 20;

at::Tensor bytes_in(std::string& text) {
  return at::from_blob(text.data(), {std::ssize(text)}, at::kByte);
}

std::vector<size_t> text_lengths(const Communicator& group, at::Device device, size_t own) {
  HostAllGather gathered = HostAllGather::of(group, device, own);
  const std::span<const size_t> lengths = gathered.read<size_t>();
  return {lengths.begin(), lengths.end()};
}

}  // namespace

HostAllGather::HostAllGather(const Communicator& group, at::Device device, const at::Tensor& row)
    : rows_(at::empty({group.size(), row.numel()}, row.options().device(device))),
      arrival_(group.all_gather(rows_, row.to(device, row.scalar_type(), /*non_blocking=*/true))) {
  if (device.is_cpu()) return;
  arrival_.wait();
  rows_ = at::empty(rows_.sizes(), at::dtype(rows_.dtype()).pinned_memory(true))
              .copy_(rows_, /*non_blocking=*/true);
  copied_.emplace(device);
}

void HostAllGather::wait() {
  arrival_.wait();
  if (copied_) copied_->wait();
}

at::Tensor HostAllGather::host_bytes(const void* data, size_t size, at::Device device) {
  at::Tensor bytes =
      at::empty({static_cast<int64_t>(size)}, at::dtype(at::kByte).pinned_memory(device.is_cuda()));
  std::memcpy(bytes.data_ptr(), data, size);
  return bytes;
}

std::vector<std::string> gather_text(const Communicator& group, at::Device device,
                                     std::string_view text) {
  const std::vector<size_t> lengths = text_lengths(group, device, text.size());
  const size_t longest = std::ranges::max(lengths);
  const size_t piece = std::min(longest, kTextBytesAtOnce / lengths.size());
  std::vector<std::string> texts(group.rank() == 0 ? lengths.size() : 0);
  for (size_t done = 0; done < longest; done += piece) {
    std::string own(text.substr(std::min(done, text.size()), piece));
    own.resize(piece);
    HostAllGather gathered(group, device, bytes_in(own));
    const char* const pieces = gathered.read<char>().data();
    for (size_t rank = 0; rank < texts.size(); ++rank) {
      texts[rank].append(pieces + rank * piece,
                         std::min(piece, lengths[rank] - texts[rank].size()));
    }
  }
  return texts;
}

std::string broadcast_text(const Communicator& group, at::Device device, std::string text) {
  text.resize(text_lengths(group, device, text.size()).front());
  const at::Tensor bytes = bytes_in(text).to(device);
  group.broadcast(bytes, 0).wait();
  if (!device.is_cpu()) bytes_in(text).copy_(bytes);
  return text;
}

std::string first_text(const Communicator& group, at::Device device, std::string_view own) {
  const std::vector<std::string> all = gather_text(group, device, own);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  return broadcast_text(group, device, first != all.end() ? *first : "");
}

}  // namespace braid
