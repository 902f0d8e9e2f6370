#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/tensor_reader.h"
#include "runtime/engine.h"

// What a checkpoint has of module layers besides their trained parameters: buffers, frozen
// parameters, and the count of steps that seeds their draws.
namespace braid {

// What this rank writes of that, as views of the memory that it has now.
ShardedTensors held_module_state(const Engine& engine);

// It waits on the host until all ranks have found the checkpoint intact, so that a damaged one
// leaves nothing in a tensor that the next one lacks.
struct SavedModuleState {
  static SavedModuleState read(const Manifest& manifest, TensorReader& reader,
                               const Engine& engine);

  // A buffer takes its saved shape, and what was not saved stays as it is. If there is any such,
  // one rank of the stage returns a predicate that says so.
  std::optional<std::string> restore(const Engine& engine) const;

  std::vector<at::Tensor> tensors;  // by the ModuleState's entries; undefined if not saved
  at::Tensor steps;
};

}  // namespace braid
