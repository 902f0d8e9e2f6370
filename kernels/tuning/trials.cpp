#include "kernels/tuning/trials.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <cmath>

namespace braid {
namespace {

// The most that tensor cores need.
constexpr int64_t kOperandAlignment = 16;

int64_t misalignment_of(const at::Tensor& tensor) {
  return reinterpret_cast<int64_t>(tensor.const_data_ptr()) % kOperandAlignment;
}

double norm_of(const at::Tensor& tensor, double order) {
  return at::linalg_vector_norm(tensor, order, std::nullopt, false, at::kFloat).item<double>();
}

}  // namespace

std::vector<int64_t> signature_of(std::initializer_list<const at::Tensor*> tensors,
                                  std::vector<int64_t> shapes) {
  for (const at::Tensor* tensor : tensors) {
    shapes.push_back(tensor->defined() ? static_cast<int64_t>(tensor->scalar_type()) : -1);
    if (!tensor->defined()) continue;
    shapes.push_back(misalignment_of(*tensor));
    shapes.insert(shapes.end(), tensor->sizes().begin(), tensor->sizes().end());
    shapes.insert(shapes.end(), tensor->strides().begin(), tensor->strides().end());
  }
  return shapes;
}

RandomOperands::RandomOperands(at::Device device)
    : generator_(at::globalContext().defaultGenerator(device).clone()) {
  generator_.set_current_seed(1);
}

at::Tensor RandomOperands::like(const at::Tensor& real, double deviation) {
  if (!real.defined()) return real;
  const int64_t offset = misalignment_of(real) / real.element_size();
  const auto elements = static_cast<int64_t>(
      at::detail::computeStorageNbytes(real.sizes(), real.strides(), /*itemsize=*/1, offset));
  const at::ScalarType drawn = real.element_size() == 1 ? at::kBFloat16 : real.scalar_type();
  return at::empty({elements}, real.options().dtype(drawn))
      .normal_(0, deviation, generator_)
      .to(real.scalar_type())
      .as_strided(real.sizes(), real.strides(), offset);
}

TensorNorms::TensorNorms(const at::Tensor& tensor)
    : l2(norm_of(tensor, 2)), largest(norm_of(tensor, INFINITY)) {}

bool TensorNorms::are_within(double tolerance, const TensorNorms& result) const {
  constexpr double kOfOneElement = 5;
  return std::isfinite(l2) && l2 <= tolerance * result.l2 &&
         largest <= kOfOneElement * tolerance * result.largest;
}

bool is_close(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  return !expected.defined() ||
         TensorNorms(actual.sub_(expected)).are_within(tolerance, TensorNorms(expected));
}

}  // namespace braid
