#include "parallel/averaging/roll_call.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/stack.h>

#include <bit>

#include "parallel/comm/gather.h"
#include "utils/hash.h"

namespace braid {
namespace {

constexpr int64_t kAllFinite = -1;

struct Introduction {
  uint64_t terms;
  double weight;
  int64_t first_non_finite;
  PeerMode mode;
  bool has_fit_tensors;
};

// A digest of all that decides which messages there are.
uint64_t terms_of(const AveragingTensors& tensors, const AveragingOptions& options) {
  uint64_t terms = random_bits(options.part_bytes, options.waves_in_flight);
  terms = random_bits(terms, static_cast<uint64_t>(options.compression));
  for (const double part : options.fractions)
    terms = random_bits(terms, std::bit_cast<uint64_t>(part));
  for (const at::Tensor& input : tensors.inputs) terms = random_bits(terms, input.numel());
  return terms;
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

// By their extremes, which takes no memory and one wait for all of them.
int64_t first_non_finite(const std::vector<at::Tensor>& inputs) {
  if (inputs.empty()) return kAllFinite;
  std::vector<at::Tensor> extremes;
  extremes.reserve(2 * inputs.size());
  for (const at::Tensor& input : inputs) {
    const auto [least, most] = at::aminmax(input.numel() > 0 ? input : input.new_zeros({}));
    extremes.insert(extremes.end(), {least, most});
  }
  const at::Tensor places = at::stack(extremes).cpu().isfinite().logical_not_().nonzero();
  return places.numel() > 0 ? places[0].item<int64_t>() / 2 : kAllFinite;
}

Introduction introduce(at::Device device, const AveragingTensors& tensors,
                       const AveragingOptions& options) {
  const bool fit = are_fit(tensors, device);
  const bool has_inputs = options.mode != PeerMode::auxiliary;
  return {.terms = terms_of(tensors, options),
          .weight = has_inputs ? options.weight : 0,
          .first_non_finite = fit && has_inputs ? first_non_finite(tensors.inputs) : kAllFinite,
          .mode = options.mode,
          .has_fit_tensors = fit};
}

void check_introductions(std::span<const Introduction> all) {
  for (int peer = 0; peer < std::ssize(all); ++peer) {
    require(all[peer].has_fit_tensors, "peer ", peer,
            " must have lists of contiguous float tensors of matching sizes, on its device");
    require(all[peer].terms == all.front().terms, "peer ", peer,
            " has other sizes, fractions, compression, parts or waves than peer 0");
    if (all[peer].first_non_finite != kAllFinite)
      throw NonFiniteInput(peer, all[peer].first_non_finite);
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

bool AveragingPeers::are_all_auxiliary() const {
  return std::ranges::count(modes, PeerMode::auxiliary) == std::ssize(modes);
}

AveragingPeers call_roll(const Communicator& group, at::Device device,
                         const AveragingTensors& tensors, const AveragingOptions& options) {
  Gathered gathered = Gathered::of(group, device, introduce(device, tensors, options));
  const std::span<const Introduction> all = gathered.read<Introduction>();
  check_introductions(all);
  require(options.part_bytes > 0 && options.waves_in_flight > 0,
          "part_bytes and waves_in_flight must be above 0");
  AveragingPeers peers;
  for (const Introduction& peer : all) {
    peers.modes.push_back(peer.mode);
    peers.weights.push_back(peer.weight);
  }
  peers.fractions = fractions_for(peers.modes, options.fractions);
  return peers;
}

}  // namespace braid
