#include "kernels/gemm/cublas_gemm.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Exceptions.h>
#include <cublasLt.h>

#include <array>
#include <bit>
#include <span>

#include "utils/error.h"
#include "utils/gpu.h"

// cuBLAS is column-major, so it computes the transpose: A is our right operand, and B our left.
namespace braid {
namespace {

constexpr int kAlgorithms = 8;

// The most that tensor cores need, and the most that GemmAutotuner guarantees for later operands.
constexpr uint64_t kMaxAlignment = 16;

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

cudaDataType_t cuda_type(at::ScalarType dtype) {
  if (dtype == at::kFloat8_e4m3fn) return CUDA_R_8F_E4M3;
  if (dtype == at::kFloat8_e5m2) return CUDA_R_8F_E5M2;
  return dtype == at::kBFloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

bool is_by_rows(const at::Tensor& matrix) {
  return matrix.stride(1) == 1 && matrix.stride(0) >= matrix.size(1);
}

at::Tensor as_stored(const at::Tensor& matrix) { return is_by_rows(matrix) ? matrix : matrix.t(); }

uint32_t alignment_of(const at::Tensor& matrix) {
  const auto line = static_cast<uint64_t>(as_stored(matrix).stride(0) * matrix.element_size());
  const auto address = reinterpret_cast<uint64_t>(matrix.const_data_ptr());
  return 1U << std::countr_zero(address | line | kMaxAlignment);
}

Owned<cublasLtMatrixLayout_t> layout_of(const at::Tensor& matrix) {
  const at::Tensor stored = as_stored(matrix);
  cublasLtMatrixLayout_t layout = nullptr;
  TORCH_CUDABLAS_CHECK(cublasLtMatrixLayoutCreate(
      &layout, cuda_type(stored.scalar_type()), stored.size(1), stored.size(0), stored.stride(0)));
  return {layout, cublasLtMatrixLayoutDestroy};
}

class MatmulDescriptor {
 public:
  explicit MatmulDescriptor(const GemmArgs& args)
      : a_(layout_of(args.right.values)),
        b_(layout_of(args.left.values)),
        output_(layout_of(args.output)) {
    cublasLtMatmulDesc_t operation = nullptr;
    TORCH_CUDABLAS_CHECK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    operation_ = {operation, cublasLtMatmulDescDestroy};
    set(CUBLASLT_MATMUL_DESC_TRANSA, is_by_rows(args.right.values) ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, is_by_rows(args.left.values) ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (args.bias.defined()) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, cuda_type(args.bias.scalar_type()));
    }
    // Fast accumulation only in forward, where both operands are E4M3.
    if (args.left.values.scalar_type() == at::kFloat8_e4m3fn)
      set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    point_at(args);
  }

  std::vector<cublasLtMatmulAlgo_t> algorithms(const GemmArgs& args, size_t workspace) const {
    cublasLtMatmulPreference_t preference = nullptr;
    TORCH_CUDABLAS_CHECK(cublasLtMatmulPreferenceCreate(&preference));
    const Owned<cublasLtMatmulPreference_t> owner(preference, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      TORCH_CUDABLAS_CHECK(
          cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    // Split-K partial sums are reduced in float, deterministically.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(args.right.values));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(args.left.values));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(args)));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(args.output));

    std::array<cublasLtMatmulHeuristicResult_t, kAlgorithms> results{};
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        at::cuda::getCurrentCUDABlasLtHandle(), operation_.get(), a_.get(), b_.get(), output_.get(),
        output_.get(), preference, kAlgorithms, results.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    TORCH_CUDABLAS_CHECK(status);
    std::vector<cublasLtMatmulAlgo_t> found;
    for (const auto& result : std::span(results).first(count)) {
      if (result.state == CUBLAS_STATUS_SUCCESS) found.push_back(result.algo);
    }
    return found;
  }

  void run(const GemmArgs& args, const cublasLtMatmulAlgo_t& algorithm,
           const at::Tensor& workspace) const {
    point_at(args);
    const float alpha = 1;
    const float beta = args.addend.defined() ? 1 : 0;
    TORCH_CUDABLAS_CHECK(cublasLtMatmul(
        at::cuda::getCurrentCUDABlasLtHandle(), operation_.get(), &alpha,
        args.right.values.const_data_ptr(), a_.get(), args.left.values.const_data_ptr(), b_.get(),
        &beta, addend_of(args).const_data_ptr(), output_.get(), args.output.data_ptr(),
        output_.get(), &algorithm, workspace.data_ptr(), workspace.nbytes(),
        static_cast<cudaStream_t>(current_gpu_stream())));
  }

 private:
  static const at::Tensor& addend_of(const GemmArgs& args) {
    return args.addend.defined() ? args.addend : args.output;
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Value value) const {
    TORCH_CUDABLAS_CHECK(cublasLtMatmulDescSetAttribute(
        operation_.get(), name, static_cast<const void*>(&value), sizeof(Value)));
  }

  void point_at(const GemmArgs& args) const {
    if (args.bias.defined()) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias.const_data_ptr());
    if (!args.left.is_fp8()) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, args.right.scale_inv.const_data_ptr());
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, args.left.scale_inv.const_data_ptr());
  }

  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> output_;
};

}  // namespace

std::vector<GemmAlgo> cublas_algos(const GemmArgs& args, const at::Tensor& workspace) {
  const auto has_lines = [](const at::Tensor& matrix) { return is_by_rows(as_stored(matrix)); };
  if (args.left.values.scalar_type() == at::kFloat || !is_by_rows(args.output) ||
      !has_lines(args.left.values) || !has_lines(args.right.values)) {
    return {};
  }
  const MatmulDescriptor descriptor(args);
  std::vector<GemmAlgo> algos;
  algos.reserve(kAlgorithms);
  for (const cublasLtMatmulAlgo_t& algorithm : descriptor.algorithms(args, workspace.nbytes())) {
    algos.emplace_back([descriptor, algorithm, workspace](const GemmArgs& operands) {
      descriptor.run(operands, algorithm, workspace);
    });
  }
  // Falling back to emulated FP8 would go unnoticed, and be many times slower.
  require(!algos.empty() || !args.left.is_fp8(), "cuBLASLt has no FP8 kernel for ",
          args.left.values.sizes(), " x ", args.right.values.sizes(),
          " on this GPU; set train.precision=bf16");
  return algos;
}

}  // namespace braid
