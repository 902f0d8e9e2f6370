#pragma once

#include <ATen/core/Tensor.h>

namespace braid {

// Work fused into the kernel that produces a GEMM operand, to save a pass over it: the bias
// gradient, the amax and the FP8 cast. All tensors are float, and an undefined one is skipped.
struct Epilogue {
  at::Tensor column_sums;  // [width], accumulated: dbias. Backward kernels only
  at::Tensor amax;         // a scalar, raised to max |result|
  at::Tensor scale_inv;    // a scalar; if set, the output is FP8(result / scale_inv). Needs amax
  at::ScalarType format = at::kFloat8_e4m3fn;

  bool casts() const { return scale_inv.defined(); }
  bool is_empty() const { return !column_sums.defined() && !amax.defined(); }
};

// The largest finite number of an FP8 format.
double fp8_max(at::ScalarType format);

}  // namespace braid
