#pragma once

#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "runtime/checkpoint/saver.h"
#include "tests/support/scenario.h"
#include "utils/files.h"

namespace braid::test {

// A run folder that ranks on threads save to and load from.
class SavedRun {
 public:
  const std::filesystem::path& path() const { return folder_.path(); }
  Catalog catalog() const { return Catalog(path()); }

  // All ranks must call these.
  std::unique_ptr<Saver> saver(const Mesh& mesh, const ShardedTensors& state,
                               const CheckpointConfig& config = {.keep = 0});
  void save(const Mesh& mesh, const ShardedTensors& state, int64_t step);

  // Returns how many bytes it read.
  int64_t load(const ShardedTensors& state, int64_t step) const;

 private:
  TemporaryFolder folder_;
  c10d::HashStore store_;
};

ShardedTensors state_of(Training& training);

// Weights, masters and moments, as logical tensors. All ranks must call.
NamedTensors gather_state(Training& training);

SaveRequest order_for(int64_t step, const Json& config = Json::object());

}  // namespace braid::test
