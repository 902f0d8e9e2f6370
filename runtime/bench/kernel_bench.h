#pragma once

#include "runtime/bench/kernel_cases.h"
#include "runtime/bench/roofline.h"
#include "utils/json_text.h"

// Kernel microbenchmarks and checks. Each function gives a report row per KernelCase.
namespace braid {

Json time_kernels(Kernels kernels, const std::vector<KernelCase>& cases,
                  const at::TensorOptions& options, const Roofline& roofline, double seconds);

// Against the reference kernels, on aligned and odd sizes, in each precision that the device has. A
// row has the worst "error", what is "allowed", and whether it "agrees".
Json check_kernels(Kernels kernels, at::Device device);

}  // namespace braid
