#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"
#include "utils/integers.h"

namespace braid {

// One operand of a GEMM. An FP8 one also has its scale, and the dtype that it was cast from.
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
  at::Tensor scale_inv;  // real value = FP8 value * scale_inv; a float scalar, 16-byte aligned
  at::ScalarType dtype;
};

// output = left x right + bias + addend, accumulated in float.
struct GemmArgs {
  GemmOperand left;  // both are dense, row- or column-major, and both FP8 or neither
  GemmOperand right;
  at::Tensor output;  // row-major, with any row stride; float, or the operands' dtype
  at::Tensor bias;    // may be undefined
  at::Tensor addend;  // undefined, the output, or a tensor with its dtype and strides

  double flops() const { return 2 * static_cast<double>(output.numel() * left.values.size(1)); }
};

inline at::Tensor slice_rows(const at::Tensor& matrix, Interval rows) {
  return matrix.slice(0, rows.begin, rows.end);
}

// Runs a GEMM. The fused form picks the implementation: on a CPU by the processor and the shapes,
// so that runs are reproducible, and on a GPU through the GemmAutotuner.
void gemm(Kernels kernels, GemmArgs args);

// An FP8 GEMM's N and K must be multiples of this, and so must an operand that it transposes.
inline constexpr int64_t kFp8Alignment = 16;

// Whether the fused form needs both FP8 operands K-major (TN), and transposes any that is not.
// Only Blackwell's data-centre cards take any layout.
bool fp8_needs_k_major(at::Device device);

// A contiguous FP8 matrix's transpose, also contiguous.
at::Tensor transpose_fp8(Kernels kernels, const at::Tensor& fp8);

}  // namespace braid
