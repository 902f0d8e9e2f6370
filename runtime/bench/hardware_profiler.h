#pragma once

#include <filesystem>

#include "runtime/bootstrap/environment.h"
#include "runtime/config/config.h"

namespace braid {

// Measures the job's devices and links, and has rank 0 write them to `file` as a hardware profile.
// What these ranks cannot measure stays as the nearest shipped profile has it. All ranks must call.
void profile_hardware(Config config, const RankEnvironment& environment,
                      const std::filesystem::path& file, double seconds, bool as_json);

}  // namespace braid
