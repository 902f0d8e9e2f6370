#pragma once

#include "runtime/config/config.h"

// What must hold between keys. A breach is an InputError that names them.
namespace braid {

// Also fills in the family's defaults.
void resolve_model(ModelConfig& model, int64_t sequence_length);

// All the rest.
void check_config(const Config& config);

}  // namespace braid
