#include "tests/support/agreement.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>

#include <cmath>

#include "utils/text.h"

namespace braid::test {
namespace {

testing::AssertionResult within(const NamedTensors& actual, const NamedTensors& expected,
                                const std::function<double(const std::string&)>& bound) {
  if (expected.empty() || actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " tensors against " << expected.size();
  }
  std::string problems;
  for (const auto& [name, tensor] : expected) {
    const at::Tensor& other = actual.at(name);
    if (!other.sizes().equals(tensor.sizes())) {
      problems += concat('\n', name, " is ", other.sizes(), ", not ", tensor.sizes());
    } else if (!(distance(other, tensor) <= bound(name))) {
      problems +=
          concat('\n', name, " is off by ", distance(other, tensor), ", over ", bound(name));
    }
  }
  return problems.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << problems;
}

at::Tensor in_double(const at::Tensor& tensor) { return tensor.detach().to(at::kCPU, at::kDouble); }

}  // namespace

double norm_of(const at::Tensor& tensor) { return in_double(tensor).norm().item<double>(); }

double distance(const at::Tensor& a, const at::Tensor& b) {
  return norm_of(in_double(a).sub(in_double(b)));
}

double norm_of(const NamedTensors& tensors) {
  double total = 0;
  for (const auto& [name, tensor] : tensors) total = std::hypot(total, norm_of(tensor));
  return total;
}

testing::AssertionResult agree(const NamedTensors& actual, const NamedTensors& expected) {
  const double floor = 1e-3 * norm_of(expected);
  return within(actual, expected, [&](const std::string& name) {
    return 1e-5 * std::max(norm_of(expected.at(name)), floor);
  });
}

testing::AssertionResult agree(const at::Tensor& actual, const at::Tensor& expected) {
  return agree(NamedTensors{{"the tensor", actual}}, NamedTensors{{"the tensor", expected}});
}

testing::AssertionResult agree_in_bf16(const NamedTensors& actual, const NamedTensors& lone,
                                       const NamedTensors& exact) {
  return within(actual, exact, [&](const std::string& name) {
    return 3 * distance(lone.at(name), exact.at(name));
  });
}

testing::AssertionResult identical(const NamedTensors& actual, const NamedTensors& expected) {
  return within(actual, expected, [](const std::string&) { return 0.0; });
}

at::Tensor noise(at::IntArrayRef shape, uint64_t seed) {
  return at::randn(shape, at::detail::createCPUGenerator(seed));
}

}  // namespace braid::test
