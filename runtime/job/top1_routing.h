#pragma once

#include "runtime/config/config.h"

// With one expert for each token, a normalized routing weight is always 1, and the cross-entropy
// gives the router no gradient. Weights that were trained so must be run so; fresh ones must not.
namespace braid {

// Fills in a model.normalize_routing that resolve_model() has left open: that of the checkpoint
// whose weights the job takes, or else false.
void resolve_top1_routing(Config& config);

// For fresh weights. Throws InputError if the router would get no gradient.
void check_router_can_learn(const ModelConfig& model);

}  // namespace braid
