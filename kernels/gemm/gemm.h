#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

namespace braid {

// A matrix to be multiplied. An FP8 one counts in units, and stands for one of another dtype.
struct GemmOperand {
  GemmOperand(at::Tensor plain)  // NOLINT(google-explicit-constructor)
      : values(std::move(plain)), dtype(values.scalar_type()) {}
  GemmOperand(at::Tensor fp8, at::Tensor its_scale_inv, at::ScalarType original_dtype)
      : values(std::move(fp8)), scale_inv(std::move(its_scale_inv)), dtype(original_dtype) {}

  bool is_fp8() const { return scale_inv.defined(); }

  // Another view of the same numbers.
  GemmOperand as(at::Tensor view) const { return {std::move(view), scale_inv, dtype}; }
  GemmOperand rows() const { return as(values.flatten(0, -2)); }
  GemmOperand transposed() const { return as(values.t()); }

  at::Tensor values;
  at::Tensor scale_inv;  // a float scalar, at an address that is a multiple of 16
  at::ScalarType dtype;
};

// output = left x right + bias + addend, summed in float.
struct GemmArgs {
  GemmOperand left;  // these two are dense, by rows or by columns, and both FP8 or neither
  GemmOperand right;
  at::Tensor output;  // by rows, which may lie apart; float, or of the factors' dtype
  at::Tensor bias;    // may be undefined
  at::Tensor addend;  // may be undefined or the output, whose dtype and strides it has

  double flops() const { return 2 * static_cast<double>(output.numel() * left.values.size(1)); }
};

// The fused form picks the library: on a CPU by the processor and the shapes, so that runs repeat,
// and on a GPU as the Kernels' GemmAutotuner say.
void gemm(Kernels kernels, GemmArgs args);

// FP8 products need all sides to be multiples of this.
inline constexpr int64_t kFp8Alignment = 16;

// A contiguous FP8 matrix's transpose, also contiguous.
at::Tensor transpose_fp8(Kernels kernels, const at::Tensor& fp8);

}  // namespace braid
