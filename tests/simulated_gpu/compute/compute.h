#pragma once

#include <cudnn.h>
#include <library_types.h>
#include <vector_types.h>

#include <map>
#include <optional>

#include "tests/simulated_gpu/device/task.h"

// What api/ asks of compute/. The second needs LibTorch, so it is a library of its own, which is
// loaded only into programs that have LibTorch already; these calls are bound at their first use.
#pragma GCC visibility push(default)
namespace simulated_gpu {

// A strided array in the backing of device memory.
struct View {
  void* data;
  cudaDataType_t type;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
};

// d = alpha * a_scale * b_scale * (a x b) + beta * c + bias, in float.
struct Gemm {
  View a;
  View b;
  View c;
  View d;
  float alpha;
  float beta;
  std::optional<View> bias;  // a column
  const float* a_scale = nullptr;
  const float* b_scale = nullptr;
  int64_t splits = 1;  // of the summed dimension, which changes the rounding
};
void compute_gemm(const Gemm& gemm);

// Tensors go by their UIDs. Those without a View are virtual.
struct CudnnGraph {
  struct Node {
    std::optional<cudnnPointwiseMode_t> mode;  // absent for a matmul
    std::vector<int64_t> inputs;
    int64_t output;
  };

  std::vector<Node> nodes;
  std::map<int64_t, View> tensors;
};
void compute_cudnn_graph(const CudnnGraph& graph);

// The sum or the maximum, rounded to their type at each step as in a ring.
void compute_reduction(const View& output, const std::vector<View>& parts, bool takes_largest);

// For `--break`: spoils the last elements of a result.
void spoil(const View& view);

// Makes `task` run the kernel of Braid's that has this demangled name.
void bind_kernel(Task& task, const std::string& name, dim3 grid, dim3 block, void** arguments);

}  // namespace simulated_gpu
#pragma GCC visibility pop
