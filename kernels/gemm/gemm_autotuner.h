#pragma once

#include <map>

#include "kernels/gemm/gemm_library.h"
#include "kernels/tuning/kernel_verifier.h"

namespace braid {

// The GEMM autotuner. It times a library's ways the first time that it meets each shape, and from
// then on takes the fastest that matches the reference. That first time the host waits for the
// device, unless the choice and its verdict are in the cache.
class GemmAutotuner {
 public:
  // `kernels` have the Verifier, and run the activations that a fusion has to beat. If it is
  // `deterministic`, nothing is timed: it takes the first way that matches, and no fusion.
  GemmAutotuner(std::unique_ptr<GemmLibrary> library, Kernels kernels, bool deterministic);
  GemmAutotuner(const GemmAutotuner&) = delete;
  GemmAutotuner& operator=(const GemmAutotuner&) = delete;

  // False if the library does not take it, or none of its ways matches.
  bool gemm(const GemmArgs& args);

  // Null unless one gives the reference's result, and sooner than the separate kernels.
  const FusedGemm* fuse(const FusedGemmArgs& fusion);

 private:
  using Shapes = KernelVerifier::Shapes;

  GemmAlgo choose_algo(const GemmArgs& args, const Shapes& shapes);
  size_t fastest_algo(const std::vector<GemmAlgo>& algos, const GemmArgs& args,
                      const Shapes& shapes);
  FusedGemm choose_fusion(const FusedGemmArgs& fusion, const Shapes& shapes);
  CompiledFusion fastest_fusion(const std::vector<CompiledFusion>& compiled,
                                const FusedGemmArgs& trial);

  std::unique_ptr<GemmLibrary> library_;
  KernelVerifier& verifier_;
  Kernels kernels_;
  GemmAlgo gemm_;
  bool deterministic_;
  std::map<Shapes, GemmAlgo> algos_;
  std::map<Shapes, FusedGemm> fusions_;
};

// Null unless the kernels have a Verifier.
std::unique_ptr<GemmAutotuner> make_gemm_autotuner(Kernels kernels, at::Device device,
                                                   bool deterministic);

}  // namespace braid
