#pragma once

#include "runtime/config/config.h"
#include "runtime/job/job.h"

namespace braid {

// Whether a command starts from the config's weights, or always draws its own.
enum class Weights : uint8_t { loaded, drawn };

// Fetches a config's inputs, which may take hours: downloads Hub weights, tokenizes raw data, and
// grows model.vocab to the tokenizer's size. All ranks call before connecting. Throws InputError.
Config with_inputs_ready(Config config, StartingRank rank, Weights weights);

}  // namespace braid
