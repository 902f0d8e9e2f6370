#pragma once

#include <ATen/core/Tensor.h>

namespace braid {

// An FP8 matrix in both layouts. Both tensors have its sizes.
struct Fp8Layouts {
  at::Tensor row_major;
  at::Tensor column_major;
};

// Work fused into the kernel that produces a GEMM operand, to save a pass over it: the bias
// gradient, the amax and the FP8 cast. All tensors are float, and an undefined one is skipped.
struct Epilogue {
  at::Tensor column_sums;  // [width], accumulated: dbias. Backward kernels only
  at::Tensor amax;         // a scalar, raised to max |result|
  at::Tensor scale_inv;    // a scalar; if set, the output is FP8(result / scale_inv). Needs amax
  at::ScalarType format = at::kFloat8_e4m3fn;

  // If set, a fused kernel that casts may also write the column-major copy, and leave both here.
  // Norms do not: sixteen rows to a team would leave most of a GPU idle.
  Fp8Layouts* layouts = nullptr;

  bool casts() const { return scale_inv.defined(); }
  bool is_empty() const { return !column_sums.defined() && !amax.defined(); }
};

// The column-major copy that the epilogue has written with `result`, or else undefined.
inline at::Tensor transposed_copy(const Epilogue& epilogue, const at::Tensor& result) {
  const Fp8Layouts* const both = epilogue.layouts;
  return both != nullptr && both->row_major.is_same(result) ? both->column_major : at::Tensor();
}

// The largest finite number of an FP8 format.
double fp8_max(at::ScalarType format);

}  // namespace braid
