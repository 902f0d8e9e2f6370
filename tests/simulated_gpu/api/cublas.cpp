// cuBLASLt's GEMM, and as much of cuBLAS as ATen's dry runs call. The rules are from the cuBLAS
// manual's entry for cublasLtMatmul, its "Tensor Core Usage", and the comments in cublasLt.h.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <cstring>

#include "tests/simulated_gpu/api/views.h"
#include "tests/simulated_gpu/device/settings.h"
#include "tests/simulated_gpu/device/streams.h"

namespace simulated_gpu {
namespace {

// The second algorithm splits the sum, and needs a workspace for that.
constexpr int kAlgorithms = 2;
constexpr size_t kSplitWorkspace = 1 << 20;

// What a descriptor or a preference points to.
struct Attributes {
  std::map<int, std::string> bytes;

  template <class Value>
  Value get(int name, Value value = {}) const {
    if (bytes.contains(name))
      std::memcpy(static_cast<void*>(&value), bytes.at(name).data(), sizeof(Value));
    return value;
  }
};

Attributes& attributes_of(void* handle) { return *static_cast<Attributes*>(handle); }

cublasStatus_t set_attribute(void* handle, int name, const void* value, size_t size) {
  attributes_of(handle).bytes[name].assign(static_cast<const char*>(value), size);
  return CUBLAS_STATUS_SUCCESS;
}

// A layout points to a View without data. cuBLAS stores by columns.
View view_of(cublasLtMatrixLayout_t layout, const void* data = nullptr, bool transposes = false) {
  View view = *reinterpret_cast<View*>(layout);
  view.data = const_cast<void*>(data);
  if (transposes) std::ranges::reverse(view.sizes), std::ranges::reverse(view.strides);
  return view;
}

int64_t line_bytes(const View& matrix) {
  return std::ranges::max(matrix.strides) * bytes_of(matrix.type);
}

struct Matmul {
  Matmul(cublasLtMatmulDesc_t description, std::array<cublasLtMatrixLayout_t, 4> layouts,
         std::array<const void*, 4> data = {})
      : how(attributes_of(description)),
        a(view_of(layouts[0], data[0], transposes(CUBLASLT_MATMUL_DESC_TRANSA))),
        b(view_of(layouts[1], data[1], transposes(CUBLASLT_MATMUL_DESC_TRANSB))),
        c(view_of(layouts[2], data[2])),
        d(view_of(layouts[3], data[3])) {}

  bool transposes(int name) const { return how.get<cublasOperation_t>(name) == CUBLAS_OP_T; }
  bool has_bias() const {
    return how.get<int>(CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS;
  }
  cudaDataType_t bias_type() const { return how.get(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, d.type); }

  // Null if it is supported.
  const char* obstacle() const {
    if (a.sizes[1] != b.sizes[0] || d.sizes != std::vector{a.sizes[0], b.sizes[1]} ||
        c.sizes != d.sizes || c.type != d.type) {
      return "shapes that do not match";
    }
    if (bytes_of(a.type) == 1) return fp8_obstacle();
    if (a.type != b.type || (d.type != a.type && d.type != CUDA_R_32F)) return "these dtypes";
    return has_bias() && bias_type() != d.type ? "a bias of that dtype" : nullptr;
  }

  const char* fp8_obstacle() const {
    const int capability = settings().card.capability;
    if (capability < 89) return "FP8 on this card";
    if (bytes_of(b.type) != 1 || (a.type == CUDA_R_8F_E5M2 && b.type == a.type) ||
        (has_bias() && bias_type() != CUDA_R_16BF)) {
      return "these dtypes";
    }
    const bool is_tn =
        transposes(CUBLASLT_MATMUL_DESC_TRANSA) && !transposes(CUBLASLT_MATMUL_DESC_TRANSB);
    if (!is_tn && capability / 10 != 10) return "FP8 in another layout than TN";
    const int64_t sizes =
        line_bytes(a) | line_bytes(b) | line_bytes(d) | a.sizes[1] | d.sizes[0] * bytes_of(d.type);
    return sizes % 16 == 0 ? nullptr : "FP8 with strides or sizes that are not 16-byte aligned";
  }

  const Attributes& how;
  View a;
  View b;
  View c;
  View d;
};

// An algorithm's words are its index, and the alignments that were promised for A, B, C and D.
const char* launch_obstacle(const Matmul& matmul, const cublasLtMatmulAlgo_t& algorithm,
                            const void* workspace, size_t workspace_bytes) {
  if (const char* const obstacle = matmul.obstacle()) return obstacle;
  const uint64_t* alignment = algorithm.data;
  for (const View* matrix : {&matmul.a, &matmul.b, &matmul.c, &matmul.d}) {
    const uint64_t least = std::max<uint64_t>(*++alignment, bytes_of(matmul.a.type) == 1 ? 16 : 1);
    if (address_of(matrix->data) % least != 0) {
      return "a matrix with less alignment than the algorithm was chosen for";
    }
  }
  if (address_of(workspace) % 256 != 0) return "a workspace that is not 256-byte aligned";
  return algorithm.data[0] > 0 && workspace_bytes < kSplitWorkspace ? "too small a workspace"
                                                                    : nullptr;
}

Gemm gemm_of(Task& task, const Matmul& matmul, float alpha, float beta) {
  Gemm gemm{touch_view(task, matmul.a, false),
            touch_view(task, matmul.b, false),
            beta != 0 ? touch_view(task, matmul.c, false) : View(),
            touch_view(task, matmul.d, true),
            alpha,
            beta};
  if (matmul.has_bias()) {
    void* const bias = matmul.how.get<void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    gemm.bias = touch_view(task, {bias, matmul.bias_type(), {gemm.d.sizes[0], 1}, {1, 1}}, false);
  }
  const auto scale = [&](int name) {
    const void* const address = matmul.how.get<void*>(name);
    return static_cast<const float*>(task.reads(address, address != nullptr ? sizeof(float) : 0));
  };
  gemm.a_scale = scale(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
  gemm.b_scale = scale(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
  return gemm;
}

cublasStatus_t enqueue_blas(Task task) {
  return streams().enqueue(std::move(task)) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                           : CUBLAS_STATUS_EXECUTION_FAILED;
}

// A handle points to its stream.
cublasStatus_t count_in_dry_run(cublasHandle_t handle) {
  if (DryRun::active() == nullptr) fail("cuBLAS is simulated only within ATen's operations");
  return enqueue_blas(Task("cuBLAS", *reinterpret_cast<cudaStream_t*>(handle)));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// These need no more than their first argument, so they are declared apart from the real ones.
#define STAND_IN(name, result)                                          \
  cublasStatus_t stand_in_##name(cublasHandle_t handle) __asm__(#name); \
  cublasStatus_t stand_in_##name([[maybe_unused]] cublasHandle_t handle) { return result; }
#define LAUNCHES(name) STAND_IN(name, count_in_dry_run(handle))
#define SUCCEEDS(name) STAND_IN(name, CUBLAS_STATUS_SUCCESS)
LAUNCHES(cublasGemmEx)
LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasSgemm_v2)
LAUNCHES(cublasDgemm_v2)
LAUNCHES(cublasSgemmStridedBatched)
LAUNCHES(cublasDgemmStridedBatched)
LAUNCHES(cublasSgemv_v2)
LAUNCHES(cublasSdot_v2)
LAUNCHES(cublasDotEx)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasGetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasGetPointerMode_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

// The real one allocates device memory.
cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = reinterpret_cast<cublasHandle_t>(new cudaStream_t());
  return streams().check_unsafe(__func__) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                         : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return *reinterpret_cast<cudaStream_t*>(handle) = stream, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t line) {
  const std::vector sizes{static_cast<int64_t>(rows), static_cast<int64_t>(columns)};
  if (line < sizes[0]) fail("cuBLASLt does not support a leading dimension under the rows");
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new View{nullptr, type, sizes, {1, line}});
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return delete reinterpret_cast<View*>(layout), CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description,
                                        cublasComputeType_t /*sums*/, cudaDataType_t /*scales*/) {
  return *description = reinterpret_cast<cublasLtMatmulDesc_t>(new Attributes),
         CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return delete &attributes_of(description), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  return set_attribute(description, name, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return *preference = reinterpret_cast<cublasLtMatmulPreference_t>(new Attributes),
         CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return delete &attributes_of(preference), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t size) {
  return set_attribute(preference, name, value, size);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int most,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  *count = 0;
  if (const char* const obstacle = Matmul(description, {a, b, c, d}).obstacle()) {
    report_violation(text("cuBLASLt does not support ", obstacle));
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const Attributes& wishes = attributes_of(preference);
  const bool has_room =
      wishes.get<size_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) >= kSplitWorkspace;
  for (; *count < std::min(most, has_room ? kAlgorithms : 1); ++*count) {
    cublasLtMatmulHeuristicResult_t& result = results[*count] = {};
    result.algo.data[0] = *count;
    for (int i = 0; i < 4; ++i)
      result.algo.data[1 + i] = wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256U);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Matmul matmul(description, {a_layout, b_layout, c_layout, d_layout}, {a, b, c, d});
  if (const char* const obstacle =
          launch_obstacle(matmul, *algorithm, workspace, workspace_bytes)) {
    report_violation(text("cuBLASLt does not support ", obstacle));
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const auto index = static_cast<int>(algorithm->data[0]);
  Task task(text("cuBLASLt algorithm ", index, bytes_of(matmul.a.type) == 1 ? " in FP8" : ""),
            stream);
  if (DryRun::active() != nullptr) return enqueue_blas(std::move(task));
  if (is_broken("gemm-launch")) return CUBLAS_STATUS_EXECUTION_FAILED;
  Gemm gemm =
      gemm_of(task, matmul, *static_cast<const float*>(alpha), *static_cast<const float*>(beta));
  gemm.splits = index + 1;
  if (index > 0) task.writes(workspace, kSplitWorkspace);
  // Neighbouring GPUs find different winners, as cards may, and so round differently.
  const bool is_fastest = index != task.stream->device % kAlgorithms;
  task.milliseconds = is_fastest ? 0.9 : 1;
  task.run = [gemm,
              spoils = is_broken("gemm") || (is_fastest && is_broken("fastest-gemm"))](Accesses&) {
    compute_gemm(gemm);
    if (spoils) spoil(gemm.d);
  };
  return enqueue_blas(std::move(task));
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace simulated_gpu
