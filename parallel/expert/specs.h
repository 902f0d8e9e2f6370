#pragma once

#include "parallel/placement.h"

// How a mixture of experts places its parameters. The experts' matrices lie one under another, so
// that a rank's part is slices of rows: those of its experts, and of each its tensor rank's share.
namespace braid {

struct Routing {
  int64_t experts = 0;
  int64_t top_k = 0;           // for each token
  bool normalizes = true;      // a token's weights, to a sum of 1
  double aux_loss_weight = 0;  // what this layer's balance loss counts for in the model's loss

  // Picks by a hash of the token's place, and not by the scores. Rounding can then turn no near
  // tie.
  bool hash_routing = false;
};

struct MoESpec {
  Routing routing;
  Placement router;  // [experts, hidden]
  Placement up;      // [experts * 2 * inner, hidden]: each expert's gates, then its values
  Placement down;    // [experts * inner, hidden], and so inputs by outputs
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
