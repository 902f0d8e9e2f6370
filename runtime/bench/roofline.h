#pragma once

#include <c10/core/ScalarType.h>

#include "kernels/profiler.h"

namespace braid {

// The roofline model, from measured rates, which for a GPU are well under its data sheet.
struct Roofline {
  double flops_per_second = 0;  // of a large GEMM
  double bytes_per_second = 0;  // read and written by a large copy

  // Takes about `seconds`.
  static Roofline measure(Kernels kernels, const at::TensorOptions& options, double seconds);

  // A lower bound.
  double seconds_for(const KernelStats& work) const {
    return std::max(work.flops / flops_per_second, work.bytes / bytes_per_second);
  }
};

// The bytes per second that a large copy reads and writes.
double copy_rate(at::Device device, double seconds);

// The median time of a call, from about `seconds` of them.
double seconds_per_call(at::Device device, const std::function<void()>& work, double seconds);

}  // namespace braid
