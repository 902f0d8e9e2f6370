#pragma once

#include <ATen/core/Tensor.h>

namespace braid {

// What the product that reads a kernel's result wants of it, so that no pass is made for that
// alone. All are float, and each may be undefined. An empty Outlet takes the result as it is.
struct Epilogue {
  at::Tensor column_sums;  // [width], added to: a bias's gradient. Only for gradients
  at::Tensor amax;         // a scalar, raised to the largest magnitude
  at::Tensor scale_inv;    // a scalar. With it and a peak, the result is FP8, and counts these
  at::ScalarType format = at::kFloat8_e4m3fn;

  bool casts() const { return scale_inv.defined(); }
  bool is_empty() const { return !column_sums.defined() && !amax.defined(); }
};

// The largest finite number of an FP8 format.
double fp8_max(at::ScalarType format);

}  // namespace braid
