#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// Megatron-LM's viewless tensors. A stage that has sent an activation needs only its graph, and
// frees the data. That fails for a view, which keeps its base alive.
namespace braid {

// `tensor` itself if it is no view, else a tensor without a base that shares its storage. With
// `keep_graph` gradients pass through; without, it is a leaf that `requires_grad` or not.
at::Tensor make_viewless_tensor(const at::Tensor& tensor, bool requires_grad, bool keep_graph);

// Throws std::invalid_argument for a view, and otherwise returns its argument.
at::Tensor assert_viewless_tensor(const at::Tensor& tensor);
std::vector<at::Tensor> assert_viewless_tensor(const std::vector<at::Tensor>& tensors);

// Replaces the data of `tensor`, which must be no view, and keeps its place in the graph.
void safely_set_viewless_tensor_data(const at::Tensor& tensor, const at::Tensor& data);

// As Megatron-LM's deallocate_output_tensor. The tensor can still start run_backward.
void free_tensor_data(const at::Tensor& tensor);

}  // namespace braid
