#pragma once

#include "parallel/mesh.h"
#include "runtime/config/config.h"
#include "runtime/data/sample_order.h"
#include "runtime/health/hash_mismatch.h"

namespace braid {

// What one step gave, in terms that no layout changes.
struct Trial {
  double loss = 0;
  double gradient_norm = 0;  // as the optimizer took it
  // The logical tensors, in the model's order. On rank 0's host, and empty on the other ranks.
  std::vector<std::pair<std::string, at::Tensor>> gradients;
  std::vector<HashMismatch> mismatches;  // among the copies, after the update
};

// One step on the first batch of `order`, from seeded weights. `config` is resolved. All ranks of
// the mesh must call.
Trial run_trial(const Config& config, const SampleOrder& order, const Mesh& mesh);

}  // namespace braid
