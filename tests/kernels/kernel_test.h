#pragma once

#include <array>
#include <tuple>

#include "kernels/gemm/gemm_autotuner.h"
#include "tests/kernels/lockstep_launcher.h"
#include "tests/support/agreement.h"
#include "utils/gpu.h"

namespace braid::test {

enum class Form : uint8_t { reference, cpu, lockstep, gpu_reference, gpu };

// On a GPU, with the algorithms and fusions that a trainer would try. Nothing is kept on the disk,
// and none may fail its check.
class Tuned {
 public:
  Tuned(Kernels plain, at::Device device)
      : verifier_(device, TuningCache({}, ""),
                  [](const std::string& notice) { ADD_FAILURE() << notice; }),
        kernels_(plain.is_fused() && device.is_cuda() ? plain.with(&verifier_) : plain),
        autotuner_(make_gemm_autotuner(kernels_, device, /*deterministic=*/false)) {}

  Kernels kernels() const { return kernels_.with(autotuner_.get()); }

 private:
  KernelVerifier verifier_;
  Kernels kernels_;
  std::unique_ptr<GemmAutotuner> autotuner_;
};

// Every form of an operation, in each dtype, faces the same oracle: its textbook formula in double,
// differentiated by autograd.
class Kernel : public testing::TestWithParam<std::tuple<Form, at::ScalarType>> {
 protected:
  // Under one pack, odd, whole packs for one warp, and enough for a block of several.
  static constexpr std::array<int64_t, 4> kWidths{3, 37, 64, 2056};

  void SetUp() override {
    if (device().is_cpu()) return;
    if (gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
    select_gpu(0);
  }

  static Form form() { return std::get<0>(GetParam()); }
  static at::ScalarType dtype() { return std::get<1>(GetParam()); }
  static at::Device device() { return form() >= Form::gpu_reference ? at::kCUDA : at::kCPU; }
  static Kernels kernels() {
    if (form() == Form::reference || form() == Form::gpu_reference) return Kernels::reference();
    return form() == Form::lockstep ? Kernels(launch_in_lockstep) : Kernels::fused_on(device());
  }

  static at::Tensor operand(at::IntArrayRef shape, uint64_t seed, double scale = 1) {
    return noise(shape, seed).mul_(scale).to(device(), dtype());
  }

  // The oracle's own copy.
  static at::Tensor exact(const at::Tensor& tensor) {
    return tensor.to(at::kCPU, at::kDouble, false, /*copy=*/true).requires_grad_();
  }

  // A float result agrees. A bfloat16 one is within three times the error of rounding the true one.
  static testing::AssertionResult matches(const at::Tensor& actual, const at::Tensor& expected) {
    if (actual.scalar_type() != at::kBFloat16) return agree(actual, expected);
    return agree_in_bf16({{"result", actual}}, {{"result", expected.to(at::kBFloat16)}},
                         {{"result", expected}});
  }
};

}  // namespace braid::test
