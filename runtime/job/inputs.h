#pragma once

#include "runtime/config/config.h"
#include "runtime/job/job.h"

namespace braid {

// Whether a command starts from the config's weights, or always draws its own.
enum class Weights : uint8_t { loaded, drawn };

// Makes what a config names ready to be opened, which may take hours: it downloads the Hub's
// weights, prepares raw data, and grows model.vocab to the tokenizer's size. All ranks must call,
// before they connect. Throws InputError.
Config with_inputs_ready(Config config, StartingRank rank, Weights weights);

}  // namespace braid
