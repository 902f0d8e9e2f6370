#pragma once

#include "runtime/config/config.h"

namespace braid {

// Sets what train.loss implies: that the data is pairs, which are kept whole and apart, and that
// there is no dropout. `given` are the keys that the user set, which are refused where they
// conflict; a model's own dropout is just turned off. Throws InputError.
void resolve_loss(Config& config, const std::set<std::string>& given);

}  // namespace braid
