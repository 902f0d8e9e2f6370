#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/tensor_reader.h"
#include "runtime/engine.h"

// The checkpointed state of users' modules besides trained parameters: buffers, frozen parameters,
// and the step count that seeds their RNG.
namespace braid {

// This rank's part of that state, as views of the tensors' current memory.
ShardedTensors held_module_state(const Engine& engine);

// Staged on the host until all ranks have found the checkpoint intact, so that a corrupt one leaves
// no stale values behind.
struct SavedModuleState {
  static SavedModuleState read(const Manifest& manifest, TensorReader& reader,
                               const Engine& engine);

  // A buffer takes its saved shape. Tensors that were not saved stay as they are, and one rank of
  // the stage then returns the end of a sentence that names them.
  std::optional<std::string> restore(const Engine& engine) const;

  std::vector<at::Tensor> tensors;  // by the ModuleState's entries; undefined if not saved
  at::Tensor steps;
};

}  // namespace braid
