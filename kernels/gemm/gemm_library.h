#pragma once

#include <functional>
#include <memory>

#include "kernels/gemm/linear.h"

// What GemmAutotuner needs from a vendor's libraries: ways to do a piece of work, likeliest first.
// Each way serves any operands of the shapes, strides and alignment that it was offered for.
namespace braid {

// A product with an activation behind it. Forward gives Activated from left x right + bias.
// Backward takes left x right as the gradient after the activation, and gives that before it as
// Activated::before. All are matrices, and none is overwritten.
struct FusedGemmArgs {
  Activation activation;
  at::Tensor left;
  at::Tensor right;
  at::Tensor bias;            // may be undefined
  at::Tensor pre_act;         // defined for backward alone
  bool sums_columns = false;  // of backward's result, which after a fusion takes another pass

  bool is_backward() const { return pre_act.defined(); }
};

using GemmAlgo = std::function<void(const GemmArgs&)>;
using FusedGemm = std::function<ActivationPair(const FusedGemmArgs&)>;

struct CompiledFusion {
  FusedGemm run;
  std::string bytes;  // from which it can be had again without compiling
};

class GemmLibrary {
 public:
  virtual ~GemmLibrary() = default;

  // The same list each time. Empty if the library does not take it.
  virtual std::vector<GemmAlgo> algos_for(const GemmArgs& args) = 0;

  // `gemm` is for any part that needs no fusing, and outlives the result. It gives none if
  // the library has no such kernel, and throws if all that it has fail to compile.
  virtual std::vector<CompiledFusion> compile(const FusedGemmArgs& fusion,
                                              const GemmAlgo& gemm) = 0;

  // Throws if it cannot.
  virtual FusedGemm load(const GemmAlgo& gemm, const std::string& bytes) = 0;
};

// cuBLASLt and cuDNN, for the calling thread's GPU.
std::unique_ptr<GemmLibrary> gpu_gemm_library(at::Device device);

}  // namespace braid
