#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <map>

namespace braid::test {

using NamedTensors = std::map<std::string, at::Tensor>;

double norm_of(const at::Tensor& tensor);
double distance(const at::Tensor& a, const at::Tensor& b);
double norm_of(const NamedTensors& tensors);

// Each tensor is within 1e-5 * max(its norm, 1e-3 * the norm of all) of the expected one. The
// second term is for gradients that are mathematically zero, such as that of GPT-2's key bias.
testing::AssertionResult agree(const NamedTensors& actual, const NamedTensors& expected);
testing::AssertionResult agree(const at::Tensor& actual, const at::Tensor& expected);

// For bfloat16: each tensor is within three times `lone`'s own distance from `exact`.
testing::AssertionResult agree_in_bf16(const NamedTensors& actual, const NamedTensors& lone,
                                       const NamedTensors& exact);

testing::AssertionResult identical(const NamedTensors& actual, const NamedTensors& expected);

// Seeded standard normal floats, on the CPU.
at::Tensor noise(at::IntArrayRef shape, uint64_t seed);

}  // namespace braid::test
