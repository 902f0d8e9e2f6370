#pragma once

#include "parallel/placement.h"

// The Placements of an MoE layer. The experts' matrices are stacked by rows, so a rank holds row
// slices: its tensor shard of each of its experts.
namespace braid {

struct Routing {
  int64_t experts = 0;
  int64_t top_k = 0;           // experts for each token
  bool normalizes = true;      // scale a token's top-k weights to sum to 1
  double aux_loss_weight = 0;  // of this layer's load-balancing loss

  // Routes by a hash of the token's position, not by the scores, so rounding cannot flip a tie.
  bool hash_routing = false;
};

struct MoESpec {
  Routing routing;
  Placement router;  // [experts, hidden]
  Placement up;      // [experts * 2 * inner, hidden]: each expert's gates, then its values
  Placement down;    // [experts * inner, hidden], which is [inputs, outputs]
};

struct MoEShape {
  int64_t hidden;
  int64_t inner;
  double stddev;
  double down_stddev;
};

MoESpec moe_spec(const std::string& name, const Routing& routing, const MoEShape& shape,
                 Share tensor, Share expert);

}  // namespace braid
