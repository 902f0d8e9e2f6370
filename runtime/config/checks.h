#pragma once

#include "runtime/config/config.h"

// What must hold between keys. A breach is an InputError that names them.
namespace braid {

// Also fills in the family's defaults.
void resolve_model(ModelConfig& model, int64_t sequence_length);

// All the rest, but for what parallel_checks.h has.
void check_config(const Config& config);

// The steps that train.epochs still takes after `samples_done`, the last being filled from the next
// epoch.
int64_t steps_for_epochs(const TrainConfig& train, int64_t per_epoch, int64_t samples_done);

// Sets train.steps from train.epochs, if that is given.
void resolve_epochs(Config& config, int64_t per_epoch);

}  // namespace braid
