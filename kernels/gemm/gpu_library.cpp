#include <ATen/ops/empty.h>

#include "kernels/gemm/cublas_gemm.h"
#include "kernels/gemm/cudnn_fusions.h"

namespace braid {
namespace {

// NVIDIA's recommendation for Hopper and later. GEMMs run on one stream at a time, and share it.
constexpr int64_t kWorkspaceBytes = 32 << 20;

class GpuLibrary final : public GemmLibrary {
 public:
  explicit GpuLibrary(at::Device device)
      : workspace_(at::empty({kWorkspaceBytes}, at::device(device).dtype(at::kByte))) {}

  std::vector<GemmAlgo> algos_for(const GemmArgs& args) override {
    return cublas_algos(args, workspace_);
  }

  std::vector<CompiledFusion> compile(const FusedGemmArgs& fusion, const GemmAlgo& gemm) override {
    return compile_cudnn_fusions(fusion, gemm, workspace_);
  }

  FusedGemm load(const GemmAlgo& gemm, const std::string& bytes) override {
    return load_cudnn_fusion(gemm, workspace_, bytes);
  }

 private:
  at::Tensor workspace_;
};

}  // namespace

std::unique_ptr<GemmLibrary> gpu_gemm_library(at::Device device) {
  return std::make_unique<GpuLibrary>(device);
}

}  // namespace braid
