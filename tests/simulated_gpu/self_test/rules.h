#pragma once

#include <ATen/ops/ones.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <unistd.h>

// Each statement runs in a process of its own, forked before this one has used a GPU.
namespace braid::test {

template <class Work>
void expect_violation(const std::string& pattern, const Work& work) {
  const auto run = [&] {
    unsetenv("SIMULATED_GPU_VIOLATIONS");  // or scripts/simulate_gpu would fail for it
    try {
      work();
      cudaDeviceSynchronize();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): CUDA's error for it
    }
    _exit(1);
  };
  EXPECT_DEATH(run(), "simulated GPU: [^\n]*" + pattern);
}

// `work` returns whether its results are right.
template <class Work>
void expect_no_violation(const Work& work) {
  const auto run = [&] { _exit(work() && cudaDeviceSynchronize() == cudaSuccess ? 0 : 1); };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "^$");
}

inline at::Tensor ones_on_gpu(at::IntArrayRef shape, at::ScalarType dtype = at::kFloat) {
  return at::ones(shape, at::device(at::kCUDA).dtype(dtype));
}

}  // namespace braid::test
