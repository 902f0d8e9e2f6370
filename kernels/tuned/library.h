#pragma once

#include <functional>
#include <memory>

#include "kernels/linear.h"

// What TunedProducts needs from a vendor's libraries: ways to do a piece of work, likeliest first.
// Each way serves any operands of the shapes, strides and alignment that it was offered for.
namespace braid {

// A product with an activation behind it. Forward gives Activated from left x right + bias.
// Backward takes left x right as the gradient after the activation, and gives that before it as
// Activated::before. All are matrices, and none is overwritten.
struct Fusion {
  Activation activation;
  at::Tensor left;
  at::Tensor right;
  at::Tensor bias;            // may be undefined
  at::Tensor before;          // defined for backward alone
  bool sums_columns = false;  // of backward's result, which after a fusion takes another pass

  bool is_backward() const { return before.defined(); }
};

using ProductRun = std::function<void(const Product&)>;
using FusedRun = std::function<Activated(const Fusion&)>;

struct CompiledFusion {
  FusedRun run;
  std::string bytes;  // from which it can be had again without compiling
};

class ProductLibrary {
 public:
  virtual ~ProductLibrary() = default;

  // The same list each time. Empty if the library does not take it.
  virtual std::vector<ProductRun> ways_for(const Product& product) = 0;

  // `multiply` is for any part that needs no fusing, and outlives the result. It gives none if
  // the library has no such kernel, and throws if all that it has fail to compile.
  virtual std::vector<CompiledFusion> compile(const Fusion& fusion, const ProductRun& multiply) = 0;

  // Throws if it cannot.
  virtual FusedRun load(const ProductRun& multiply, const std::string& bytes) = 0;
};

// cuBLASLt and cuDNN, for the calling thread's GPU.
std::unique_ptr<ProductLibrary> gpu_product_library(at::Device device);

}  // namespace braid
