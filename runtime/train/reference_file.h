#pragma once

#include "runtime/checkpoint/run_handle.h"
#include "runtime/train/reference.h"

// The run folder's copy of the reference's log-probabilities, which keeps them until a checkpoint
// has them, and keeps a pass that is cut short.
namespace braid {

// On rank 0. Throws if it cannot be written.
void write_reference_file(const RunHandle& run, const Reference& reference);

// Adds the file's values, unless it is missing, damaged or of another model. All ranks must call.
void read_reference_file(const RunHandle& run, const Mesh& mesh, Reference& reference);

}  // namespace braid
