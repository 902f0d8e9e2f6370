// The values of cuBLASLt's, cuDNN's and NCCL's work, from ATen's operations on the CPU.
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "tests/simulated_gpu/compute/compute.h"
#include "tests/simulated_gpu/device/report.h"

namespace simulated_gpu {
namespace {

at::Tensor tensor_of(const View& view) {
  static const std::map<cudaDataType_t, at::ScalarType> dtypes{{CUDA_R_8F_E4M3, at::kFloat8_e4m3fn},
                                                               {CUDA_R_8F_E5M2, at::kFloat8_e5m2},
                                                               {CUDA_R_8I, at::kChar},
                                                               {CUDA_R_8U, at::kByte},
                                                               {CUDA_R_16BF, at::kBFloat16},
                                                               {CUDA_R_16F, at::kHalf},
                                                               {CUDA_R_32F, at::kFloat},
                                                               {CUDA_R_32I, at::kInt},
                                                               {CUDA_R_64F, at::kDouble},
                                                               {CUDA_R_64I, at::kLong}};
  return at::from_blob(view.data, view.sizes, view.strides, dtypes.at(view.type));
}

at::Tensor floats_of(const View& view) { return tensor_of(view).to(at::kFloat); }

at::Tensor pointwise(cudnnPointwiseMode_t mode, const std::vector<at::Tensor>& inputs) {
  switch (mode) {
    case CUDNN_POINTWISE_IDENTITY:
      return inputs.at(0);
    case CUDNN_POINTWISE_ADD:
      return inputs.at(0).add(inputs.at(1));
    case CUDNN_POINTWISE_MUL:
      return inputs.at(0).mul(inputs.at(1));
    case CUDNN_POINTWISE_SWISH_FWD:
      return at::silu(inputs.at(0));
    case CUDNN_POINTWISE_SWISH_BWD:
      return at::silu_backward(inputs.at(0), inputs.at(1));
    case CUDNN_POINTWISE_GELU_APPROX_TANH_FWD:
      return at::gelu(inputs.at(0), "tanh");
    case CUDNN_POINTWISE_GELU_APPROX_TANH_BWD:
      return at::gelu_backward(inputs.at(0), inputs.at(1), "tanh");
    default:
      fail("cuDNN's pointwise mode ", mode, " is not simulated");
  }
}

}  // namespace

void compute_gemm(const Gemm& gemm) {
  const std::vector<at::Tensor> a = floats_of(gemm.a).chunk(gemm.splits, 1);
  const std::vector<at::Tensor> b = floats_of(gemm.b).chunk(gemm.splits, 0);
  const at::Tensor sum = b[0].t().mm(a[0].t()).t();  // by columns, as the output is
  for (size_t i = 1; i < a.size(); ++i) sum.add_(b[i].t().mm(a[i].t()).t());
  float scale = gemm.alpha;
  for (const float* one : {gemm.a_scale, gemm.b_scale}) scale *= one != nullptr ? *one : 1;
  if (scale != 1) sum.mul_(scale);
  if (gemm.beta != 0) sum.add_(tensor_of(gemm.c), gemm.beta);
  if (gemm.bias) sum.add_(tensor_of(*gemm.bias));
  tensor_of(gemm.d).copy_(sum);
}

void compute_cudnn_graph(const CudnnGraph& graph) {
  std::map<int64_t, at::Tensor> results;
  for (const CudnnGraph::Node& node : graph.nodes) {
    std::vector<at::Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const int64_t uid : node.inputs)
      inputs.push_back(results.contains(uid) ? results[uid] : floats_of(graph.tensors.at(uid)));
    const std::optional<cudnnPointwiseMode_t> mode = node.mode;
    results[node.output] = mode ? pointwise(*mode, inputs) : inputs[0].matmul(inputs[1]);
    if (graph.tensors.contains(node.output))
      tensor_of(graph.tensors.at(node.output)).copy_(results[node.output]);
  }
}

void compute_reduction(const View& output, const std::vector<View>& parts, bool takes_largest) {
  const at::Tensor result = tensor_of(output).copy_(tensor_of(parts[0]));
  for (size_t i = 1; i < parts.size(); ++i) {
    const at::Tensor part = tensor_of(parts[i]);
    takes_largest ? result.clamp_min_(part) : result.add_(part);
  }
}

void spoil(const View& view) { tensor_of(view).select(-1, -1).zero_(); }

}  // namespace simulated_gpu
