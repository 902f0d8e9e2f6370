#pragma once

#include <string>
#include <vector>

#include "parallel/placement.h"

namespace braid {

// What can be known of a layer without building it.
struct LayerSpec {
  std::string name;
  std::vector<int64_t>
      output_shape;            // of one sample; empty for the last layer, which gives the loss
  double flops_per_token = 0;  // forward and backward, over all tensor ranks
  std::vector<Placement> parameters;  // those of the tensor rank that the spec was made for
  int64_t experts = 0;  // among which it routes tokens, by sizes that the host must learn
};

}  // namespace braid
