#pragma once

#include <map>

#include "kernels/tuned/choices.h"
#include "kernels/tuned/library.h"

namespace braid {

struct TuningOptions {
  bool deterministic = false;  // nothing is timed: it takes the library's first way, and no fusion
  std::optional<std::filesystem::path> cache;
};

// Times a library's ways the first time that it meets each shape, and from then on takes the
// fastest. That first time the host waits for the device, unless the choice is in the cache.
// If there is no room for the trials, it does as a deterministic run would, and caches nothing.
class TunedProducts {
 public:
  // `kernels` run the activations that a fusion has to beat.
  TunedProducts(std::unique_ptr<ProductLibrary> library, Kernels kernels,
                const TuningOptions& options);
  TunedProducts(const TunedProducts&) = delete;
  TunedProducts& operator=(const TunedProducts&) = delete;

  // False if the library does not take it.
  bool multiply(const Product& product);

  // Null unless one gives the separate kernels' result, and in less time.
  const FusedRun* fuse(const Fusion& fusion);

 private:
  using Shapes = std::vector<int64_t>;

  ProductRun choose_way(const Product& product, const std::string& question);
  FusedRun choose_fusion(const Fusion& fusion, const std::string& question);
  std::optional<CompiledFusion> race_fusions(const Fusion& fusion);
  Activated run_apart(const Fusion& fusion, const Outlet& outlet);

  std::unique_ptr<ProductLibrary> library_;
  Kernels kernels_;
  ProductRun multiply_;
  bool deterministic_;
  Choices choices_;
  std::map<Shapes, ProductRun> ways_;
  std::map<Shapes, FusedRun> fusions_;
};

// Null unless the kernels are fused and the device is a GPU.
std::unique_ptr<TunedProducts> tuned_products_for(Kernels kernels, at::Device device,
                                                  bool deterministic);

}  // namespace braid
