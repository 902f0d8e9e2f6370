#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>

#include "parallel/mesh.h"
#include "parallel/pass.h"

namespace braid {

// Like torch.random.fork_rng: runs `work` with the default CPU and `device` generators seeded by
// `key`. Returns whether it drew from `device`'s. Generators are process-wide, so ranks that are
// threads take turns, and there `work` must not wait for another rank.
bool with_default_generators_seeded(uint64_t key, at::Device device,
                                    const std::function<void()>& work);

// Seeds a module's RNG from the seed, the step, the layer, the pass and the micro-batch's index in
// the global batch, so no generator state has to be saved.
class ModuleRng {
 public:
  ModuleRng(const Mesh& mesh, uint64_t seed);

  void begin_step();
  void begin_evaluation() { ++evaluations_; }
  void begin_micro_batch(int64_t index, int64_t count);  // among this replica's

  // For `layer` and the current micro-batch.
  uint64_t key_of(const std::string& layer) const;
  void run_seeded(uint64_t key, Pass pass, const std::function<void()>& work);

  // If so, steps cannot be CUDA graphs, since the host seeds each pass.
  bool has_drawn() const { return has_drawn_; }

  // The steps begun so far, which a checkpoint keeps: an int64 scalar on the host.
  const at::Tensor& steps() const { return steps_; }

 private:
  const Mesh& mesh_;
  uint64_t seed_;
  at::Tensor steps_;
  int64_t evaluations_ = 0;  // since the last step began
  int64_t micro_batch_ = 0;
  bool has_drawn_ = false;
};

}  // namespace braid
