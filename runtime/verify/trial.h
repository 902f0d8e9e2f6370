#pragma once

#include "parallel/mesh.h"
#include "runtime/config/config.h"
#include "runtime/data/sample_order.h"
#include "runtime/health/hash_mismatch.h"

namespace braid {

// The results of one training step, in a form that is independent of the layout.
struct Trial {
  double loss = 0;
  double gradient_norm = 0;  // as the optimizer computed it
  // Unsharded, in the model's order. On rank 0's CPU, and empty on the other ranks.
  std::vector<std::pair<std::string, at::Tensor>> gradients;
  std::vector<HashMismatch> mismatches;  // among replicas, after the update
};

// One step on the first batch of `order`, from seeded weights. `config` is resolved. All ranks of
// the mesh must call.
Trial run_trial(const Config& config, const SampleOrder& order, const Mesh& mesh);

}  // namespace braid
