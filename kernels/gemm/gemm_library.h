#pragma once

#include <functional>
#include <memory>

#include "kernels/gemm/linear.h"

// GemmAutotuner's interface to vendor libraries, which list candidate algorithms, best guess first.
// Each runs any operands with the shapes, strides and alignment that it was listed for.
namespace braid {

// A GEMM fused with an activation. Forward returns pre_act = left x right + bias, and post_act.
// Backward takes left x right as post_act's gradient, and returns pre_act's gradient in
// ActivationPair::pre_act. All operands are 2-D, and none is overwritten.
struct FusedGemmArgs {
  Activation activation;
  at::Tensor left;
  at::Tensor right;
  at::Tensor bias;            // may be undefined
  at::Tensor pre_act;         // defined only for backward
  bool sums_columns = false;  // backward also needs dbias, which costs a fusion an extra pass

  bool is_backward() const { return pre_act.defined(); }
};

using GemmAlgo = std::function<void(const GemmArgs&)>;
using FusedGemm = std::function<ActivationPair(const FusedGemmArgs&)>;

struct CompiledFusion {
  FusedGemm run;
  std::string bytes;  // serialized, for load()
};

class GemmLibrary {
 public:
  virtual ~GemmLibrary() = default;

  // The same list each time. Empty if the GEMM is not supported.
  virtual std::vector<GemmAlgo> algos_for(const GemmArgs& args) = 0;

  // `gemm` runs any unfused part, and must outlive the result. Empty if the library has no such
  // kernel; throws if all its kernels fail to compile.
  virtual std::vector<CompiledFusion> compile(const FusedGemmArgs& fusion,
                                              const GemmAlgo& gemm) = 0;

  // Throws if it cannot.
  virtual FusedGemm load(const GemmAlgo& gemm, const std::string& bytes) = 0;
};

// cuBLASLt and cuDNN, for the calling thread's GPU.
std::unique_ptr<GemmLibrary> gpu_gemm_library(at::Device device);

}  // namespace braid
