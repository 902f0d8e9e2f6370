#pragma once

#include <filesystem>

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// The config of a run, or of a checkpoint's run, adapted to `world` ranks. It may change the
// working directory to the run's.
Config config_to_evaluate(const std::filesystem::path& source,
                          const std::vector<std::string>& overrides, int world);

// One rank's part of `braid eval`: validates the weights that training would start from. It holds
// no optimizer, and writes nothing, so it can run beside a live job.
void evaluate_saved_weights(Config config, const RankEnvironment& environment);

}  // namespace braid
