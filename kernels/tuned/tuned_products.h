#pragma once

#include <map>

#include "kernels/tuned/library.h"
#include "kernels/tuned/verifier.h"

namespace braid {

// The GEMM autotuner. It times a library's ways the first time that it meets each shape, and from
// then on takes the fastest that matches the reference. That first time the host waits for the
// device, unless the choice and its verdict are in the cache.
class TunedProducts {
 public:
  // `kernels` have the Verifier, and run the activations that a fusion has to beat. If it is
  // `deterministic`, nothing is timed: it takes the first way that matches, and no fusion.
  TunedProducts(std::unique_ptr<ProductLibrary> library, Kernels kernels, bool deterministic);
  TunedProducts(const TunedProducts&) = delete;
  TunedProducts& operator=(const TunedProducts&) = delete;

  // False if the library does not take it, or none of its ways matches.
  bool multiply(const Product& product);

  // Null unless one gives the reference's result, and sooner than the separate kernels.
  const FusedRun* fuse(const Fusion& fusion);

 private:
  using Shapes = Verifier::Shapes;

  ProductRun choose_way(const Product& product, const Shapes& shapes);
  size_t fastest_way(const std::vector<ProductRun>& ways, const Product& product,
                     const Shapes& shapes);
  FusedRun choose_fusion(const Fusion& fusion, const Shapes& shapes);
  CompiledFusion race_fusions(const std::vector<CompiledFusion>& compiled, const Fusion& trial);

  std::unique_ptr<ProductLibrary> library_;
  Verifier& verifier_;
  Kernels kernels_;
  ProductRun multiply_;
  bool deterministic_;
  std::map<Shapes, ProductRun> ways_;
  std::map<Shapes, FusedRun> fusions_;
};

// Null unless the kernels have a Verifier.
std::unique_ptr<TunedProducts> tuned_products_for(Kernels kernels, at::Device device,
                                                  bool deterministic);

}  // namespace braid
