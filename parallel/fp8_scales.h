#pragma once

#include <map>

#include "kernels/epilogue.h"
#include "kernels/gemm/gemm.h"
#include "parallel/mesh.h"
#include "parallel/placement.h"

namespace braid {

// The scales by which linear layers multiply in FP8: one for each weight, its input and its
// output's gradient. Each comes from that logical tensor's largest magnitudes in the last few
// steps, so it is known before the tensor is, stays fixed within a step, and is the same on all
// ranks. Until one step has been measured, and outside steps, nothing is cast.
class Fp8Scales {
 public:
  enum class Role : uint8_t { input, weight, gradient };

  // Of all the model's matrices. If it `caches_weights`, each is cast once in a step.
  Fp8Scales(const std::vector<Placement>& parameters, const Mesh& mesh, bool caches_weights);

  // Call before each step. Returns whether it will cast, and waits for the device until one does.
  bool prepare();

  // Around a step's forward and backward passes.
  void begin_passes();
  void end_passes();

  // All `ranks` that train one model call after the update. A step that was not `applied` is
  // forgotten.
  void update_history(const at::Tensor& applied, const Communicator& ranks);

  int64_t index_of(const std::string& weight_name) const { return indices_.at(weight_name); }

  // What a tensor has to go through to become a factor, and then that factor.
  Epilogue epilogue(int64_t matrix, Role role) const;
  GemmOperand operand(int64_t matrix, Role role, const at::Tensor& cast_values,
                      at::ScalarType dtype) const;

  // Both at once, stored as the product of that pass reads it.
  GemmOperand weight(Kernels kernels, int64_t matrix, const at::Tensor& values, bool for_backward);

  // Float [steps, matrices, roles], newest first: all that has to survive a restart.
  const at::Tensor& amax_history() const { return amax_history_; }

 private:
  struct CastWeight {
    at::Tensor row_major;
    at::Tensor column_major;
  };

  bool caches_weights_;
  std::map<std::string, int64_t> indices_;
  at::Tensor amax_history_;
  at::Tensor amax_;        // [matrices, roles], of this step
  at::Tensor amax_limit_;  // [roles]: what a peak may become
  at::Tensor scale_inv_;   // [matrices, roles], spaced as a Factor needs
  bool casts_ = false;
  bool in_passes_ = false;
  std::map<int64_t, CastWeight> weights_;
};

}  // namespace braid
