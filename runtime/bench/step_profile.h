#pragma once

#include "parallel/mesh.h"
#include "runtime/bench/roofline.h"
#include "runtime/config/config.h"
#include "utils/report_writer.h"

namespace braid {

// Trains the config's model on random tokens for `seconds` after warm-up, and then takes a step
// with each operation timed. Adds the report's sections "step" and, for this rank, "categories".
// All ranks must call, with a config whose device is resolved.
void profile_step(const Config& config, const Mesh& mesh, const Roofline& roofline, double seconds,
                  ReportWriter& report);

}  // namespace braid
