#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

// Random inputs and tolerances for the KernelVerifier's numerical checks.
namespace braid {

// Appends each tensor's dtype, alignment, sizes and strides to `shapes`. Any may be undefined.
std::vector<int64_t> signature_of(std::initializer_list<const at::Tensor*> tensors,
                                  std::vector<int64_t> shapes);

// A step's real operands may be zeros or NaNs, which would prove nothing. These have their own
// generator, so that a model's random numbers do not depend on which checks were cached.
class RandomOperands {
 public:
  explicit RandomOperands(at::Device device);

  // Normal random numbers with the same signature_of() as `real`. Undefined if `real` is.
  at::Tensor like(const at::Tensor& real, double deviation = 1);

 private:
  at::Generator generator_;
};

// A tensor's L2 and max norms. Computing them syncs with the device.
struct TensorNorms {
  explicit TensorNorms(const at::Tensor& tensor);

  // Compares an error's norms with `result`'s. The max norm catches a single wrong tile.
  bool are_within(double tolerance, const TensorNorms& result) const;

  double l2;
  double largest;
};

// Rounding to bfloat16 makes an error of about 0.003.
inline constexpr double kBf16Tolerance = 0.01;

// Overwrites `actual`. True if `expected` is undefined.
bool is_close(const at::Tensor& actual, const at::Tensor& expected,
              double tolerance = kBf16Tolerance);

}  // namespace braid
