#pragma once

#include "runtime/config/config.h"

// Top-1 MoE routing. A normalized top-1 weight is always 1, so the cross-entropy gives the router
// no gradient. Weights trained that way must keep it; fresh weights must not use it.
namespace braid {

// Sets an unset model.normalize_routing to that of the checkpoint being loaded, or else false.
void resolve_top1_routing(Config& config);

// For fresh weights. Throws InputError if the router would get no gradient.
void check_router_can_learn(const ModelConfig& model);

}  // namespace braid
