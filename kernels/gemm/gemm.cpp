#include "kernels/gemm/gemm.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include "kernels/gemm/cpu_gemm.h"
#include "kernels/gemm/gemm_autotuner.h"
#include "kernels/operands.h"
#include "kernels/profiler.h"
#include "utils/gpu.h"
#include "utils/integers.h"

namespace braid {
namespace {

void libtorch_gemm(const GemmArgs& args) {
  at::Tensor output = args.output;
  const at::Tensor& left = args.left.values;
  const at::Tensor& right = args.right.values;
  at::Tensor addend = args.addend.defined() ? args.addend : args.bias;
  if (args.addend.defined() && args.bias.defined()) addend = addend.add(args.bias);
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

// The same numbers as an FP8 GEMM's: bfloat16 holds FP8 values exactly, and is fast on a GPU.
void emulate_fp8_gemm(const GemmArgs& args) {
  const at::ScalarType wide = args.output.is_cuda() ? at::kBFloat16 : at::kFloat;
  const at::Tensor result = args.output.new_empty(args.output.sizes(), at::kFloat);
  libtorch_gemm({args.left.values.to(wide), args.right.values.to(wide), result});
  result.mul_(args.left.scale_inv).mul_(args.right.scale_inv);
  if (args.bias.defined()) result.add_(args.bias);
  if (args.addend.defined()) result.add_(args.addend);
  args.output.copy_(result);
}

// A single row's stride can be anything, and LibTorch hands it to cuBLASLt as the leading
// dimension.
void restride_single_row(at::Tensor& matrix) {
  if (matrix.size(0) == 1 && matrix.is_contiguous())
    matrix = matrix.as_strided(matrix.sizes(), {matrix.size(1), 1});
}

GemmOperand by_rows(Kernels kernels, const GemmOperand& fp8) {
  return fp8.values.is_contiguous() ? fp8 : fp8.as(transpose_fp8(kernels, fp8.values.t()));
}

}  // namespace

void gemm(Kernels kernels, GemmArgs args) {
  const bool is_fp8 = args.left.is_fp8();
  require(is_fp8 == args.right.is_fp8(), "both operands must be FP8, or neither");
  if (is_fp8 && kernels.is_fused() && fp8_needs_k_major(args.output.device())) {
    args.left = by_rows(kernels, args.left);
    args.right = by_rows(kernels, args.right.transposed()).transposed();
  }
  restride_single_row(args.left.values);
  restride_single_row(args.right.values);
  const ProfileScope scope(kernels, OpKind::gemms);
  scope.add_tensors(args.left.values, args.right.values, args.addend, args.output);
  // FP8 runs at twice the rate, so its FLOPs count half against the bfloat16 roofline.
  scope.add_flops(args.flops() / (is_fp8 ? 2 : 1));
  if (kernels.autotuner() != nullptr && kernels.autotuner()->gemm(args)) return;
  if (is_fp8) return emulate_fp8_gemm(args);
  if (kernels.has_cpu_tiles() && cpu::try_gemm(args)) return;
  libtorch_gemm(args);
}

bool fp8_needs_k_major(at::Device device) {
  return !device.is_cuda() || gpu_capability(device.index()) / 10 != 10;
}

at::Tensor transpose_fp8(Kernels kernels, const at::Tensor& fp8) {
  using Kernel = fused::TransposeBytes;
  static_assert(Kernel::kTile == kFp8Alignment);
  require(fp8.is_contiguous() && fp8.element_size() == 1 && fp8.size(0) % Kernel::kTile == 0 &&
              fp8.size(1) % Kernel::kTile == 0,
          "an FP8 matrix must be contiguous, with sides that are multiples of ", Kernel::kTile);
  const ProfileScope scope(kernels, OpKind::glue);
  scope.add_tensors(fp8, fp8);
  if (!kernels.is_fused()) return fp8.t().contiguous();
  at::Tensor result = at::empty({fp8.size(1), fp8.size(0)}, fp8.options());
  const Kernel kernel{static_cast<const uint8_t*>(fp8.const_data_ptr()),
                      static_cast<uint8_t*>(result.data_ptr()), fp8.size(0), width_of(fp8)};
  const int64_t teams_down = divide_up(fp8.size(0) / Kernel::kTile, Kernel::kTilesDown);
  kernels.launcher()(
      {.kernel = kernel,
       .rows = teams_down * kernel.teams_across(),
       .width = int64_t{Kernel::kTilesDown} * Kernel::kTilesAcross * fused::kWidePack,
       .depth = Kernel::kTile,
       .bfloat16 = false,
       .wide = true});
  return result;
}

}  // namespace braid
