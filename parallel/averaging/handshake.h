#pragma once

#include "parallel/averaging/options.h"
#include "parallel/comm/communicator.h"

namespace braid {

class NonFiniteInput : public std::runtime_error {
 public:
  NonFiniteInput(int its_peer, size_t its_tensor)
      : std::runtime_error(
            concat("tensor ", its_tensor, " of peer ", its_peer, " is not finite, so has no mean")),
        peer(its_peer),
        tensor(its_tensor) {}

  int peer;
  size_t tensor;
};

// The first tensor with a NaN or an infinity. Copies no tensor, and syncs with the device once.
std::optional<size_t> first_non_finite(const std::vector<at::Tensor>& tensors);

// What the peers exchange before averaging, indexed by peer.
struct AveragingPeers {
  std::vector<PeerMode> modes;
  std::vector<double> fractions;
  std::vector<double> weights;  // 0 for an auxiliary peer

  bool gets_result(int peer) const { return modes[peer] != PeerMode::auxiliary; }
};

// Validates all peers' arguments. All must call; syncs with the device. One peer's error is thrown
// on all, so none hangs: NonFiniteInput, or std::invalid_argument.
AveragingPeers handshake(const Communicator& group, at::Device device,
                         const AveragingTensors& tensors, const AveragingOptions& options);

}  // namespace braid
