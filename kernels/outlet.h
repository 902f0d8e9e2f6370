#pragma once

#include <ATen/core/Tensor.h>

namespace braid {

// What the product that reads a kernel's result wants of it, so that no pass is made for that
// alone. All are float, and each may be undefined. An empty Outlet takes the result as it is.
struct Outlet {
  at::Tensor column_sums;  // [width], added to: a bias's gradient. Only for gradients
  at::Tensor peak;         // a scalar, raised to the largest magnitude
  at::Tensor unit;         // a scalar. With it and a peak, the result is FP8, and counts these
  at::ScalarType format = at::kFloat8_e4m3fn;

  bool casts() const { return unit.defined(); }
  bool is_empty() const { return !column_sums.defined() && !peak.defined(); }
};

// The largest finite number of an FP8 format.
double largest_in(at::ScalarType format);

}  // namespace braid
