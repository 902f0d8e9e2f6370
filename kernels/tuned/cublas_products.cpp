#include "kernels/tuned/cublas_products.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Exceptions.h>
#include <cublasLt.h>

#include <array>
#include <bit>
#include <span>

#include "utils/error.h"
#include "utils/gpu.h"

// cuBLAS stores by columns, so it is asked for the transposed product: its A is our right factor,
// and its B our left.
namespace braid {
namespace {

constexpr int kAlgorithms = 8;

// All that a tensor core asks for, and all that TunedProducts promises of later operands.
constexpr uint64_t kMostAlignment = 16;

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
  return 1U << std::countr_zero(address | line | kMostAlignment);
}

Owned<cublasLtMatrixLayout_t> layout_of(const at::Tensor& matrix) {
  const at::Tensor stored = as_stored(matrix);
  cublasLtMatrixLayout_t layout = nullptr;
  TORCH_CUDABLAS_CHECK(cublasLtMatrixLayoutCreate(
      &layout, cuda_type(stored.scalar_type()), stored.size(1), stored.size(0), stored.stride(0)));
  return {layout, cublasLtMatrixLayoutDestroy};
}

// cuBLASLt's description of a product's shapes.
class Description {
 public:
  explicit Description(const Product& product)
      : a_(layout_of(product.right.values)),
        b_(layout_of(product.left.values)),
        output_(layout_of(product.output)) {
    cublasLtMatmulDesc_t operation = nullptr;
    TORCH_CUDABLAS_CHECK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    operation_ = {operation, cublasLtMatmulDescDestroy};
    set(CUBLASLT_MATMUL_DESC_TRANSA, is_by_rows(product.right.values) ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, is_by_rows(product.left.values) ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (product.bias.defined()) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, cuda_type(product.bias.scalar_type()));
    }
    // Only forward's sums, whose factors are both E4M3, stay in the tensor cores' short
    // accumulators.
    if (product.left.values.scalar_type() == at::kFloat8_e4m3fn)
      set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    point_at(product);
  }

  std::vector<cublasLtMatmulAlgo_t> algorithms(const Product& product, size_t workspace) const {
    cublasLtMatmulPreference_t wishes = nullptr;
    TORCH_CUDABLAS_CHECK(cublasLtMatmulPreferenceCreate(&wishes));
    const Owned<cublasLtMatmulPreference_t> owner(wishes, cublasLtMatmulPreferenceDestroy);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      TORCH_CUDABLAS_CHECK(
          cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    // Partial sums are added in float, and in an order that repeats.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.right.values));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.left.values));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(product)));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.output));

    std::array<cublasLtMatmulHeuristicResult_t, kAlgorithms> results{};
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        at::cuda::getCurrentCUDABlasLtHandle(), operation_.get(), a_.get(), b_.get(), output_.get(),
        output_.get(), wishes, kAlgorithms, results.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    TORCH_CUDABLAS_CHECK(status);
    std::vector<cublasLtMatmulAlgo_t> found;
    for (const auto& result : std::span(results).first(count)) {
      if (result.state == CUBLAS_STATUS_SUCCESS) found.push_back(result.algo);
    }
    return found;
  }

  void run(const Product& product, const cublasLtMatmulAlgo_t& algorithm,
           const at::Tensor& workspace) const {
    point_at(product);
    const float alpha = 1;
    const float beta = product.addend.defined() ? 1 : 0;
    TORCH_CUDABLAS_CHECK(cublasLtMatmul(
        at::cuda::getCurrentCUDABlasLtHandle(), operation_.get(), &alpha,
        product.right.values.const_data_ptr(), a_.get(), product.left.values.const_data_ptr(),
        b_.get(), &beta, addend_of(product).const_data_ptr(), output_.get(),
        product.output.data_ptr(), output_.get(), &algorithm, workspace.data_ptr(),
        workspace.nbytes(), static_cast<cudaStream_t>(current_gpu_stream())));
  }

 private:
  static const at::Tensor& addend_of(const Product& product) {
    return product.addend.defined() ? product.addend : product.output;
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Value value) const {
    TORCH_CUDABLAS_CHECK(cublasLtMatmulDescSetAttribute(
        operation_.get(), name, static_cast<const void*>(&value), sizeof(Value)));
  }

  void point_at(const Product& product) const {
    if (product.bias.defined())
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.const_data_ptr());
    if (!product.left.is_fp8()) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.right.unit.const_data_ptr());
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.left.unit.const_data_ptr());
  }

  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> output_;
};

}  // namespace

std::vector<ProductRun> cublas_ways(const Product& product, const at::Tensor& workspace) {
  const auto has_lines = [](const at::Tensor& matrix) { return is_by_rows(as_stored(matrix)); };
  if (product.left.values.scalar_type() == at::kFloat || !is_by_rows(product.output) ||
      !has_lines(product.left.values) || !has_lines(product.right.values)) {
    return {};
  }
  const Description description(product);
  std::vector<ProductRun> ways;
  ways.reserve(kAlgorithms);
  for (const cublasLtMatmulAlgo_t& algorithm :
       description.algorithms(product, workspace.nbytes())) {
    ways.emplace_back([description, algorithm, workspace](const Product& operands) {
      description.run(operands, algorithm, workspace);
    });
  }
  // Its imitation would go unnoticed, and be many times slower.
  require(!ways.empty() || !product.left.is_fp8(), "cuBLASLt has no FP8 kernel for ",
          product.left.values.sizes(), " x ", product.right.values.sizes(),
          " on this GPU; set train.precision=bf16");
  return ways;
}

}  // namespace braid
