#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "utils/host_device.h"

// Elementary functions for the fused kernels, on a CPU and on a GPU.
namespace braid::fused {

BRAID_HOST_DEVICE float larger(float a, float b) { return a > b ? a : b; }

#ifdef __CUDA_ARCH__

BRAID_HOST_DEVICE float exponential(float x) { return __expf(x); }
BRAID_HOST_DEVICE float sigmoid(float x) { return __fdividef(1.0F, 1.0F + __expf(-x)); }

#else

// e^x within 2 ulp, in arithmetic that vectorises, which a call to libm does not. It is 0 where it
// would be subnormal, saturates above e^88, and keeps a NaN.
BRAID_HOST_DEVICE float exponential(float x) {
  constexpr float kRounder =
      12582912.0F;  // 1.5 * 2^23: adding it leaves an integer in the low bits
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  const float bounded = x > 88.0F ? 88.0F : x;
  const float shifted = bounded * 1.44269504F + kRounder;
  const float twos = shifted - kRounder;
  const float r = bounded - twos * kLn2High - twos * kLn2Low;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1.0F + (r + r * r * (0.5F + r * (1.0F / 6 + r * tail)));
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127U) << 23U);
  return x < -87.0F ? 0.0F : series * power;
}

BRAID_HOST_DEVICE float sigmoid(float x) { return 1.0F / (1.0F + exponential(-x)); }

#endif

// The derivative of x * sigmoid(x).
BRAID_HOST_DEVICE float silu_slope(float x) {
  const float share = sigmoid(x);
  return share * (1 + x * (1 - share));
}

BRAID_HOST_DEVICE float log_add_exp(float a, float b) {
  return larger(a, b) + log1pf(exponential(-fabsf(a - b)));
}

// Near 0 by its series, where the other form would cancel.
BRAID_HOST_DEVICE float hyperbolic_tangent(float x) {
  const float square = x * x;
  const float tail = 2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835));
  const float series = x * (1 + square * (-1.0F / 3 + square * tail));
  return square < 0.0625F ? series : 2 * sigmoid(2 * x) - 1;
}

}  // namespace braid::fused
