#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

// Braid's use of LibTorch's autograd: custom nodes from lambdas, and running backward.
namespace braid {

// Turns an output's gradient into the input's.
using Backward = std::function<at::Tensor(const at::Tensor& gradient)>;

// Returns `output`'s data as a graph node whose gradient reaches `input` through `backward`.
// `input` is undefined for a layer that starts the graph. `backward` runs at most once, and what it
// captured is freed after that, or with the graph. With gradients off nothing is kept.
at::Tensor attach_backward(const at::Tensor& input, const at::Tensor& output, Backward backward);

// The same for a `backward` that may run again, and lives as long as the graph.
at::Tensor attach_repeatable_backward(const at::Tensor& input, const at::Tensor& output,
                                      Backward backward);

// Backpropagates from `output`, whose data may have been freed: only its graph is read.
// Runs on the calling thread, because autograd's one queue per device would let a blocking
// collective of one rank starve the others.
void run_backward(const at::Tensor& output, const at::Tensor& gradient);

// As run_backward, but like torch.autograd.grad: keeps the graph, and returns the gradients of
// `inputs` without accumulating them. An unused input's gradient is undefined.
std::vector<at::Tensor> gradients_of(const std::vector<at::Tensor>& inputs,
                                     const at::Tensor& output, const at::Tensor& gradient);

}  // namespace braid
