#include "parallel/averaging/handshake.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/stack.h>

#include <bit>

#include "parallel/comm/gather.h"
#include "utils/hash.h"

namespace braid {
namespace {

struct PeerInfo {
  uint64_t digest;
  double weight;
  std::optional<size_t> non_finite;
  PeerMode mode;
  bool has_fit_tensors;
};

// Hashes everything that determines the messages.
uint64_t settings_digest(const AveragingTensors& tensors, const AveragingOptions& options) {
  uint64_t digest = random_bits(options.part_bytes, options.waves_in_flight);
  digest = random_bits(digest, options.parts_per_wave);
  digest = random_bits(digest, static_cast<uint64_t>(options.compression));
  for (const double part : options.fractions)
    digest = random_bits(digest, std::bit_cast<uint64_t>(part));
  for (const at::Tensor& input : tensors.inputs) digest = random_bits(digest, input.numel());
  return digest;
}

bool are_fit(const AveragingTensors& tensors, at::Device device) {
  const auto fits = [&](const at::Tensor& tensor, const at::Tensor& input) {
    return tensor.scalar_type() == at::kFloat && tensor.is_contiguous() &&
           tensor.device().type() == device.type() && tensor.numel() == input.numel();
  };
  const auto all_fit = [&](const std::vector<at::Tensor>& list) {
    return std::ranges::equal(list, tensors.inputs, fits);
  };
  return all_fit(tensors.inputs) && all_fit(tensors.outputs) &&
         (tensors.carries.empty() || all_fit(tensors.carries));
}

PeerInfo own_peer_info(at::Device device, const AveragingTensors& tensors,
                       const AveragingOptions& options) {
  const bool fit = are_fit(tensors, device);
  const bool has_inputs = options.mode != PeerMode::auxiliary;
  return {.digest = settings_digest(tensors, options),
          .weight = has_inputs ? options.weight : 0,
          .non_finite = fit && has_inputs ? first_non_finite(tensors.inputs) : std::nullopt,
          .mode = options.mode,
          .has_fit_tensors = fit};
}

void check_peer_info(std::span<const PeerInfo> all) {
  for (int peer = 0; peer < std::ssize(all); ++peer) {
    require(all[peer].has_fit_tensors, "peer ", peer,
            " must have lists of contiguous float tensors of matching sizes, on its device");
    require(all[peer].digest == all.front().digest, "peer ", peer,
            " has other sizes, fractions, compression, parts or waves than peer 0");
    if (const std::optional<size_t> tensor = all[peer].non_finite)
      throw NonFiniteInput(peer, *tensor);
  }
}

std::vector<double> fractions_for(const std::vector<PeerMode>& modes,
                                  const std::vector<double>& given) {
  require(given.empty() || given.size() == modes.size(), "there are ", given.size(),
          " fractions for ", modes.size(), " peers");
  require(std::ranges::count(modes, PeerMode::client) < std::ssize(modes),
          "all peers are clients, so none would reduce");
  std::vector<double> fractions = given.empty() ? std::vector(modes.size(), 1.0) : given;
  for (size_t peer = 0; peer < modes.size(); ++peer) {
    if (modes[peer] != PeerMode::client) continue;
    require(given.empty() || given[peer] == 0, "peer ", peer, " is a client, but has a fraction");
    fractions[peer] = 0;
  }
  return fractions;
}

}  // namespace

std::optional<size_t> first_non_finite(const std::vector<at::Tensor>& tensors) {
  if (tensors.empty()) return {};
  std::vector<at::Tensor> extremes;
  extremes.reserve(2 * tensors.size());
  for (const at::Tensor& tensor : tensors) {
    const auto [least, most] = at::aminmax(tensor.numel() > 0 ? tensor : tensor.new_zeros({}));
    extremes.insert(extremes.end(), {least, most});
  }
  const at::Tensor places = at::stack(extremes).cpu().isfinite().logical_not_().nonzero();
  if (places.numel() == 0) return {};
  return places[0].item<int64_t>() / 2;
}

AveragingPeers handshake(const Communicator& group, at::Device device,
                         const AveragingTensors& tensors, const AveragingOptions& options) {
  HostAllGather gathered =
      HostAllGather::of(group, device, own_peer_info(device, tensors, options));
  const std::span<const PeerInfo> all = gathered.read<PeerInfo>();
  check_peer_info(all);
  require(options.part_bytes > 0 && options.waves_in_flight > 0 && options.parts_per_wave > 0,
          "part_bytes, waves_in_flight and parts_per_wave must be above 0");
  AveragingPeers peers;
  for (const PeerInfo& peer : all) {
    peers.modes.push_back(peer.mode);
    peers.weights.push_back(peer.weight);
  }
  peers.fractions = fractions_for(peers.modes, options.fractions);
  return peers;
}

}  // namespace braid
