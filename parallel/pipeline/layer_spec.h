#pragma once

#include <string>
#include <vector>

#include "parallel/placement.h"

namespace braid {

// Describes a layer without building it, for the pipeline partition and the planner.
struct LayerSpec {
  std::string name;
  std::vector<int64_t>
      output_shape;            // of one sample; empty for the last layer, which gives the loss
  double flops_per_token = 0;  // forward and backward, over all tensor ranks
  std::vector<Placement> parameters;  // this tensor rank's, in the order of their use
  int64_t experts = 0;                // of an MoE layer, whose token counts the host must read

  // False if neither it nor an earlier layer has a trained parameter.
  bool has_backward = true;
  std::optional<Placement> routing_bias;  // a buffer; see Routing
  double routing_bias_rate = 0;
};

// How many layers, from the first, have no backward.
inline int64_t forward_only_layers(const std::vector<LayerSpec>& layers) {
  return std::ranges::find(layers, true, &LayerSpec::has_backward) - layers.begin();
}

}  // namespace braid
