#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

// The operands and the comparisons of a Verifier's trials.
namespace braid {

// Adds to `shapes` all by which a library may tell these tensors from others. Any may be undefined.
std::vector<int64_t> signature_of(std::initializer_list<const at::Tensor*> tensors,
                                  std::vector<int64_t> shapes);

// A step's own operands may be zeros or NaNs, which would prove nothing. These come from a
// generator of their own, so a model's random numbers do not depend on what was cached.
class RandomOperands {
 public:
  explicit RandomOperands(at::Device device);

  // Normal numbers, in a tensor that describe() cannot tell from `real`. Undefined if that is.
  at::Tensor like(const at::Tensor& real, double deviation = 1);

 private:
  at::Generator generator_;
};

// A tensor's 2-norm and its largest magnitude. Taking them waits for the device.
struct TensorNorms {
  explicit TensorNorms(const at::Tensor& tensor);

  // Of an error, beside its result's. No element may be far off either, as one wrong tile would be.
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
