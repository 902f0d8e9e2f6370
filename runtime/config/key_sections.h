#pragma once

#include "runtime/config/keys.h"

// The parts of keys_of() that have files of their own.
namespace braid {

std::vector<Key> model_keys(ModelConfig& model);
std::vector<Key> health_keys(HealthConfig& health);

}  // namespace braid
