#pragma once

#include <memory>

#include "parallel/loss.h"
#include "runtime/model/losses/config.h"

namespace braid {

// Direct Preference Optimization (Rafailov et al., 2023), for batches of PackedPairs.
std::shared_ptr<const Loss> dpo_loss(const DpoConfig& config);

// Null for the next-token loss, which the head has built in.
inline std::shared_ptr<const Loss> make_loss(const LossConfig& config) {
  return config.kind == LossKind::dpo ? dpo_loss(config.dpo) : nullptr;
}

}  // namespace braid
