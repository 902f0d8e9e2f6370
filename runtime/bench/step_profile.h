#pragma once

#include "parallel/mesh.h"
#include "runtime/bench/roofline.h"
#include "runtime/config/config.h"
#include "utils/report_writer.h"

namespace braid {

// Trains the config's model on random tokens, as the trainer would, for `seconds` after the steps
// that warm up. Then it takes a step with each operation timed. It adds the sections "step" and,
// for this rank, "categories". All ranks must call, with a config whose device is resolved.
void profile_step(const Config& config, const Mesh& mesh, const Roofline& roofline, double seconds,
                  ReportWriter& report);

}  // namespace braid
