#pragma once

#include "runtime/config/keys.h"

// The sections of keys_of() that have their own files.
namespace braid {

std::vector<Key> model_keys(ModelConfig& model);
std::vector<Key> health_keys(HealthConfig& health);

}  // namespace braid
