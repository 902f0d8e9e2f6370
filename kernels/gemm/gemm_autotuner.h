#pragma once

#include <map>

#include "kernels/gemm/gemm_library.h"
#include "kernels/tuning/kernel_verifier.h"
#include "utils/graph_recorder.h"

namespace braid {

// The GEMM autotuner. At each shape's first use it times the library's algorithms, and from then on
// runs the fastest that matches the reference. That first use syncs the host with the device,
// unless the choice and its check are in the TuningCache.
class GemmAutotuner {
 public:
  // `kernels` must have a KernelVerifier, and run the unfused baseline for fusions. If
  // `deterministic`, nothing is timed: it takes the first correct algorithm, and no fusion.
  GemmAutotuner(std::unique_ptr<GemmLibrary> library, Kernels kernels, bool deterministic);
  GemmAutotuner(const GemmAutotuner&) = delete;
  GemmAutotuner& operator=(const GemmAutotuner&) = delete;

  // False, with nothing run, if the library has no correct algorithm.
  bool gemm(const GemmArgs& args);

  // Null unless a fused kernel is correct and faster than the unfused ones.
  const FusedGemm* fuse(const FusedGemmArgs& fusion);

  // Whether no choice that changes the rounding may depend on timing.
  bool is_deterministic() const { return deterministic_; }

 private:
  using Shapes = KernelVerifier::Shapes;

  GemmAlgo choose_algo(const GemmArgs& args, const Shapes& shapes);
  Entrants entrants_for(const std::vector<GemmAlgo>& algos, const GemmArgs& args);
  FusedGemm choose_fusion(const FusedGemmArgs& fusion, const Shapes& shapes);
  CompiledFusion fastest_fusion(const std::vector<CompiledFusion>& compiled,
                                const FusedGemmArgs& trial);

  std::unique_ptr<GemmLibrary> library_;
  KernelVerifier& verifier_;
  Kernels kernels_;
  GemmAlgo gemm_;
  bool deterministic_;
  std::unique_ptr<GraphRecorder> recorder_;  // made at its first use
  std::map<Shapes, GemmAlgo> algos_;
  std::map<Shapes, FusedGemm> fusions_;
};

// Null unless the kernels have a KernelVerifier.
std::unique_ptr<GemmAutotuner> make_gemm_autotuner(Kernels kernels, at::Device device,
                                                   bool deterministic);

}  // namespace braid
