#include "utils/viewless.h"

#include <ATen/ops/empty.h>

#include "utils/autograd.h"
#include "utils/error.h"

namespace braid {

at::Tensor make_viewless_tensor(const at::Tensor& tensor, bool requires_grad, bool keep_graph) {
  if (!tensor.is_view()) return tensor;
  if (!keep_graph) return tensor.variable_data().requires_grad_(requires_grad);
  if (!tensor.requires_grad()) return tensor.variable_data();
  return attach_backward(tensor, tensor.variable_data(),
                         [](const at::Tensor& gradient) { return gradient; });
}

at::Tensor assert_viewless_tensor(const at::Tensor& tensor) {
  require(!tensor.defined() || !tensor.is_view(),
          "this tensor is a view, so replacing its data would leave its base allocated; pass it "
          "through make_viewless_tensor first");
  return tensor;
}

std::vector<at::Tensor> assert_viewless_tensor(const std::vector<at::Tensor>& tensors) {
  for (const at::Tensor& tensor : tensors) assert_viewless_tensor(tensor);
  return tensors;
}

void safely_set_viewless_tensor_data(const at::Tensor& tensor, const at::Tensor& data) {
  assert_viewless_tensor(tensor).set_data(data);
}

void free_tensor_data(const at::Tensor& tensor) {
  safely_set_viewless_tensor_data(tensor, at::empty({0}, tensor.options()));
}

}  // namespace braid
