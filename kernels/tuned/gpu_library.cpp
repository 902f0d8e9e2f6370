#include <ATen/ops/empty.h>

#include "kernels/tuned/cublas_products.h"
#include "kernels/tuned/cudnn_fusions.h"

namespace braid {
namespace {

// What NVIDIA recommends for Hopper and later. All work is on one stream at a time, and shares it.
constexpr int64_t kWorkspaceBytes = 32 << 20;

class GpuLibrary final : public ProductLibrary {
 public:
  explicit GpuLibrary(at::Device device)
      : workspace_(at::empty({kWorkspaceBytes}, at::device(device).dtype(at::kByte))) {}

  std::vector<ProductRun> ways_for(const Product& product) override {
    return cublas_ways(product, workspace_);
  }

  std::vector<CompiledFusion> compile(const Fusion& fusion, const ProductRun& multiply) override {
    return compile_cudnn_fusions(fusion, multiply, workspace_);
  }

  FusedRun load(const ProductRun& multiply, const std::string& bytes) override {
    return load_cudnn_fusion(multiply, workspace_, bytes);
  }

 private:
  at::Tensor workspace_;
};

}  // namespace

std::unique_ptr<ProductLibrary> gpu_product_library(at::Device device) {
  return std::make_unique<GpuLibrary>(device);
}

}  // namespace braid
