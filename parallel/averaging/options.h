#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "parallel/averaging/config.h"

namespace braid {

enum class PeerMode : uint8_t {
  node,       // sends its tensors, reduces its fraction, and gets the result
  client,     // the same, but its fraction must be 0
  auxiliary,  // only reduces: its tensors give the sizes, and are neither read nor written
};

struct AveragingOptions {
  // These five must be the same on all peers.
  std::vector<double> fractions;  // of the reducing, by peer. Empty: equal, but none for clients
  Compression compression = Compression::none;
  int64_t part_bytes = 1 << 19;
  int waves_in_flight = 4;
  int parts_per_wave = 1;  // about so many go to and from each peer in one message

  PeerMode mode = PeerMode::node;
  double weight = 1;  // with 0, a peer sends nothing and still gets the result

  // In place of the deltas, which are the mean less the peer's own input. Means have the same bits
  // on all peers; an input plus its delta is rounded once more.
  bool yields_means = false;
};

// Lists of contiguous float tensors, on the group's device and of matching sizes.
struct AveragingTensors {
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> outputs;  // may be the inputs

  // What compression has so far dropped from the means on this peer, and the next run adds to them.
  // Zeros at first. It does not matter which peer has it, or whether weights and fractions change.
  // Empty: nothing is carried.
  std::vector<at::Tensor> carries;
};

}  // namespace braid
