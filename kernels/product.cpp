#include "kernels/product.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include "kernels/cpu/processor.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/thin_product.h"
#include "kernels/meter.h"
#include "kernels/operands.h"
#include "kernels/tuned/tuned_products.h"
#include "utils/integers.h"

namespace braid {
namespace {

constexpr int64_t kLeastTiledSide = 64;

// LibTorch multiplies with MKL, which is at its best only on Intel's processors. Its other library,
// oneDNN, does better on AMD's, but copies both factors of a weight gradient to turn them.
bool outruns_libtorch(Kernels kernels, const Product& product) {
  const at::Tensor& left = product.left.values;
  return kernels.has_cpu_tiles() && cpu::is_amd() && left.scalar_type() == at::kFloat &&
         left.size(1) >= kLeastTiledSide;
}

bool suits_tiles(const Product& product) {
  constexpr double kLeastFlops = 1 << 22;
  return product.flops() >= kLeastFlops && product.output.size(0) >= kLeastTiledSide;
}

bool is_thin(const Product& product) {
  constexpr int64_t kLeastWeights = 1 << 16;
  return product.output.size(0) < kLeastTiledSide &&
         product.right.values.numel() >= kLeastWeights && cpu::takes_thin_product(product);
}

void multiply_by_libtorch(const Product& product) {
  at::Tensor output = product.output;
  const at::Tensor& left = product.left.values;
  const at::Tensor& right = product.right.values;
  at::Tensor addend = product.addend.defined() ? product.addend : product.bias;
  if (product.addend.defined() && product.bias.defined()) addend = addend.add(product.bias);
  const bool widens = left.scalar_type() != output.scalar_type();
  if (widens && !addend.defined()) addend = output.zero_();
  if (!addend.defined()) {
    at::mm_out(output, left, right);
  } else if (!widens) {
    at::addmm_out(output, addend, left, right);
  } else if (left.is_cuda()) {
    at::addmm_out(output, addend, left, right, at::kFloat);
  } else {
    at::addmm_out(output, addend, left.to(at::kFloat), right.to(at::kFloat));
  }
}

// The same numbers as a card with FP8 multiplies. bfloat16 holds them exactly, and suits a GPU.
void imitate_fp8(const Product& product) {
  const at::ScalarType wide = product.output.is_cuda() ? at::kBFloat16 : at::kFloat;
  const at::Tensor result = product.output.new_empty(product.output.sizes(), at::kFloat);
  multiply_by_libtorch({product.left.values.to(wide), product.right.values.to(wide), result});
  result.mul_(product.left.unit).mul_(product.right.unit);
  if (product.bias.defined()) result.add_(product.bias);
  if (product.addend.defined()) result.add_(product.addend);
  product.output.copy_(result);
}

// A card multiplies FP8 only if both factors run along the dimension that is summed.
Factor by_rows(Kernels kernels, const Factor& fp8) {
  return fp8.values.is_contiguous() ? fp8 : fp8.as(transposed_copy(kernels, fp8.values.t()));
}

}  // namespace

void multiply(Kernels kernels, Product product) {
  const bool is_fp8 = product.left.is_fp8();
  require(is_fp8 == product.right.is_fp8(), "both factors must be FP8, or neither");
  if (is_fp8 && kernels.is_fused()) {
    product.left = by_rows(kernels, product.left);
    product.right = by_rows(kernels, product.right.transposed()).transposed();
  }
  const Timed timed(kernels, Category::products);
  timed.moves(product.left.values, product.right.values, product.addend, product.output);
  // A card is twice as fast in FP8, so each of these counts as half of one in bfloat16.
  timed.computes(product.flops() / (is_fp8 ? 2 : 1));
  if (kernels.products() != nullptr && kernels.products()->multiply(product)) return;
  if (is_fp8) return imitate_fp8(product);
  if (outruns_libtorch(kernels, product)) {
    if (suits_tiles(product)) return cpu::multiply(product);
    if (is_thin(product)) return cpu::multiply_thin(product);
  }
  multiply_by_libtorch(product);
}

at::Tensor transposed_copy(Kernels kernels, const at::Tensor& fp8) {
  using Kernel = fused::TransposeBytes;
  static_assert(Kernel::kTile == kFp8Alignment);
  require(fp8.is_contiguous() && fp8.element_size() == 1 && fp8.size(0) % Kernel::kTile == 0 &&
              fp8.size(1) % Kernel::kTile == 0,
          "an FP8 matrix must be contiguous, with sides that are multiples of ", Kernel::kTile);
  const Timed timed(kernels, Category::glue);
  timed.moves(fp8, fp8);
  if (!kernels.is_fused()) return fp8.t().contiguous();
  at::Tensor turned = at::empty({fp8.size(1), fp8.size(0)}, fp8.options());
  const Kernel kernel{static_cast<const uint8_t*>(fp8.const_data_ptr()),
                      static_cast<uint8_t*>(turned.data_ptr()), fp8.size(0), width_of(fp8)};
  const int64_t teams_down = divide_up(fp8.size(0) / Kernel::kTile, Kernel::kTilesDown);
  kernels.launcher()(
      {.kernel = kernel,
       .rows = teams_down * kernel.teams_across(),
       .width = int64_t{Kernel::kTilesDown} * Kernel::kTilesAcross * fused::kWidePack,
       .depth = Kernel::kTile,
       .bfloat16 = false,
       .wide = true});
  return turned;
}

}  // namespace braid
