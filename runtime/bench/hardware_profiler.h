#pragma once

#include <filesystem>

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// Measures the job's devices and links; rank 0 writes them to `file` as a hardware profile. What
// cannot be measured comes from the nearest shipped profile. All ranks must call.
void profile_hardware(Config config, const RankEnvironment& environment,
                      const std::filesystem::path& file, double seconds, bool as_json);

}  // namespace braid
