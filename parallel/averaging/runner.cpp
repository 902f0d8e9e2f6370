#include "parallel/averaging/runner.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "parallel/averaging/compression.h"

namespace braid {
namespace {

int64_t values_in(std::span<const TensorPart> parts) {
  int64_t values = 0;
  for (const TensorPart& part : parts) values += part.range.size();
  return values;
}

// The index of each wave's first part, and then the end. Waves divide the values equally, and a
// part belongs to the wave in which it begins.
std::vector<size_t> cut_into_waves(std::span<const TensorPart> parts, int64_t waves) {
  const int64_t stride = divide_up(values_in(parts), waves);
  std::vector<size_t> starts;
  starts.reserve(waves + 1);
  size_t next = 0;
  int64_t before_next = 0;
  for (int64_t wave = 0; wave < waves; ++wave) {
    while (next < parts.size() && before_next < wave * stride)
      before_next += parts[next++].range.size();
    starts.push_back(next);
  }
  starts.push_back(parts.size());
  return starts;
}

// None for a wave before the first or after the last.
Interval parts_in_wave(const std::vector<size_t>& starts, int64_t wave) {
  if (wave < 0 || wave + 1 >= std::ssize(starts)) return {};
  return {static_cast<int64_t>(starts[wave]), static_cast<int64_t>(starts[wave + 1])};
}

}  // namespace

AveragingRunner::AveragingRunner(const Communicator& group, at::Device device,
                                 AveragingTensors tensors, AveragingOptions options)
    : group_(group),
      device_(device),
      tensors_(std::move(tensors)),
      options_(std::move(options)),
      peers_(handshake(group, device, tensors_, options_)),
      container_(tensors_.outputs, peers_.fractions,
                 values_per_part(options_.compression, options_.part_bytes)) {
  if (std::ranges::count(peers_.modes, PeerMode::auxiliary) == group.size()) return;
  shares_ = shares_of_weight(peers_.weights);
  plan_waves();
}

void AveragingRunner::plan_waves() {
  const int64_t per_wave =
      values_per_part(options_.compression, options_.part_bytes) * options_.parts_per_wave;
  int64_t waves = 1;
  for (int peer = 0; peer < group_.size(); ++peer)
    waves = std::max(waves, divide_up(values_in(container_.parts_of(peer)), per_wave));
  for (int peer = 0; peer < group_.size(); ++peer)
    parts_by_wave_.push_back(cut_into_waves(container_.parts_of(peer), waves));
  flights_in_all_ = waves + options_.waves_in_flight;
}

at::Tensor AveragingRunner::blank_message(int reducer, int64_t wave) const {
  const Interval parts = parts_in_wave(parts_by_wave_[reducer], wave);
  int64_t size = 0;
  for (int64_t i = parts.begin; i < parts.end; ++i)
    size += compressed_bytes(options_.compression, container_.parts_of(reducer)[i].range.size());
  return at::zeros({size}, at::device(device_).dtype(at::kByte));
}

std::vector<AveragingRunner::Slot> AveragingRunner::slots_in(const at::Tensor& message, int reducer,
                                                             int64_t wave) const {
  const Interval parts = parts_in_wave(parts_by_wave_[reducer], wave);
  std::vector<Slot> slots;
  int64_t offset = 0;
  for (int64_t i = parts.begin; i < parts.end; ++i) {
    const TensorPart& part = container_.parts_of(reducer)[i];
    const int64_t size = compressed_bytes(options_.compression, part.range.size());
    slots.push_back({static_cast<size_t>(i), part, message.narrow(0, offset, size)});
    offset += size;
  }
  return slots;
}

std::optional<at::Tensor> AveragingRunner::next() {
  const bool gets_result = peers_.gets_result(group_.rank());
  for (; !is_done(); advance()) {
    // Hold the last output until all exchanges end, so that its caller may stop calling.
    if (!gets_result || container_.outputs_left() <= 1) continue;
    if (std::optional<at::Tensor> output = container_.take_output()) return output;
  }
  return gets_result ? container_.take_output() : std::nullopt;
}

void AveragingRunner::advance() {
  while (posted_ < flights_in_all_ && std::ssize(flights_) < options_.waves_in_flight)
    flights_.push_back(post(posted_++));
  Flight oldest = std::move(flights_.front());
  flights_.pop_front();
  oldest.pending.wait();
  reduce(oldest);
  for (int reducer = 0; reducer < group_.size(); ++reducer) {
    const at::Tensor& means = oldest.means[reducer];
    if (!means.defined()) continue;
    for (const Slot& slot : slots_in(means, reducer, oldest.wave - options_.waves_in_flight))
      deliver(reducer, slot, unpack(slot));
  }
}

// Two peers' transfers mirror each other in one exchange, as NCCL needs to connect them.
AveragingRunner::Flight AveragingRunner::post(int64_t wave) {
  const int own = group_.rank();
  const int64_t earlier = wave - options_.waves_in_flight;
  Flight flight{wave, std::vector<at::Tensor>(group_.size()),
                std::vector<at::Tensor>(group_.size())};
  std::vector<Transfer> transfers;
  const auto send = [&](int peer, const at::Tensor& message) {
    transfers.push_back({Transfer::Direction::send, peer, message});
    bytes_sent_ += message.numel();
  };
  const auto receive = [&](int peer, const at::Tensor& message) {
    transfers.push_back({Transfer::Direction::receive, peer, message});
    return message;
  };
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (peer == own) continue;
    if (shares_[own] > 0) send(peer, pack_parts(peer, wave));
    if (shares_[peer] > 0) flight.parts[peer] = receive(peer, blank_message(own, wave));
    if (earlier < 0) continue;
    if (peers_.gets_result(peer)) send(peer, own_means_);
    if (peers_.gets_result(own)) flight.means[peer] = receive(peer, blank_message(peer, earlier));
  }
  flight.pending = group_.exchange(std::move(transfers));
  return flight;
}

// A carry is in units of the mean, and what this peer sends enters the mean scaled by its share.
at::Tensor AveragingRunner::pack_parts(int reducer, int64_t wave) {
  const double share = shares_[group_.rank()];
  at::Tensor message = blank_message(reducer, wave);
  for (const Slot& slot : slots_in(message, reducer, wave)) {
    const at::Tensor input = slot.part.in(tensors_.inputs);
    if (tensors_.carries.empty()) {
      compress(options_.compression, input, slot.bytes);
      continue;
    }
    const at::Tensor carry = slot.part.in(tensors_.carries);
    compress(options_.compression, carry.div_(share).add_(input), slot.bytes);
    carry.sub_(unpack(slot)).mul_(share);
  }
  return message;
}

// The reducer's own input is not compressed. The mean is, so that all peers get the same bits.
void AveragingRunner::reduce(const Flight& flight) {
  const int own = group_.rank();
  own_means_ = blank_message(own, flight.wave);
  const std::vector<Slot> slots = slots_in(own_means_, own, flight.wave);
  TensorPartReducer reducer(peers_.weights);
  for (const Slot& slot : slots) reducer.add(own, slot.part.in(tensors_.inputs));
  for (int sender = 0; sender < group_.size(); ++sender) {
    if (!flight.parts[sender].defined()) continue;
    for (const Slot& slot : slots_in(flight.parts[sender], own, flight.wave))
      reducer.add(sender, unpack(slot));
  }
  const bool carries = !tensors_.carries.empty();
  for (auto slot = slots.begin(); std::optional<at::Tensor> mean = reducer.take_mean(); ++slot) {
    if (carries) mean = slot->part.in(tensors_.carries).add_(*mean);
    compress(options_.compression, *mean, slot->bytes);
    const at::Tensor sent = unpack(*slot);
    if (carries) mean->sub_(sent);
    if (peers_.gets_result(own)) deliver(own, *slot, sent);
  }
}

at::Tensor AveragingRunner::unpack(const Slot& slot) const {
  return decompress(options_.compression, slot.bytes, slot.part.range.size());
}

void AveragingRunner::deliver(int reducer, const Slot& slot, const at::Tensor& mean) {
  container_.put_result(reducer, slot.index,
                        options_.yields_means ? mean : mean.sub(slot.part.in(tensors_.inputs)));
}

}  // namespace braid
