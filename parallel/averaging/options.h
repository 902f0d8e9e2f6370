#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "parallel/averaging/config.h"

// The arguments of an AveragingRunner.
namespace braid {

enum class PeerMode : uint8_t {
  node,       // sends its tensors, reduces its fraction, and gets the result
  client,     // the same, but its fraction must be 0
  auxiliary,  // only reduces: its tensors give the sizes, and are neither read nor written
};

struct AveragingOptions {
  // These five must be the same on all peers.
  std::vector<double> fractions;  // each peer's share to reduce. Empty: equal, but 0 for clients
  Compression compression = Compression::none;
  int64_t part_bytes = 1 << 19;
  int waves_in_flight = 4;
  int parts_per_wave = 1;  // roughly, in each message to or from a peer

  PeerMode mode = PeerMode::node;
  double weight = 1;  // with 0, a peer sends nothing and still gets the result

  // Output means instead of deltas (mean - input). Means are bit-identical on all peers; input +
  // delta is rounded once more.
  bool yields_means = false;
};

// Lists of contiguous float tensors, on the group's device and of matching sizes.
struct AveragingTensors {
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> outputs;  // may be the inputs

  // Error-feedback residuals: what compression has dropped from the means, added back in the next
  // run. Zeros at first. Valid on any peer, and when weights or fractions change. Empty: none kept.
  std::vector<at::Tensor> carries;
};

}  // namespace braid
