#include "kernels/gemm/cpu_skinny_gemm.h"

#include "kernels/cpu/processor.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/vectors.h"
#include "utils/integers.h"

namespace braid::cpu {
namespace {

constexpr int64_t kFloatsOfALine = 16;
constexpr int kOutputsOfATile = 4;
constexpr int64_t kOutputsOfATask = 96;

struct SkinnyGemm {
  const float* left;     // [rows, depth]
  const float* weights;  // [outputs, depth]
  float* output;
  int64_t output_stride;
  int64_t rows;
  int64_t depth;
  const float* addend;  // with the output's stride
  const float* bias;

  void store(int64_t row, int64_t column, float sum) const {
    if (bias != nullptr) sum += bias[column];
    if (addend != nullptr) sum += addend[row * output_stride + column];
    output[row * output_stride + column] = sum;
  }
};

// The next weights, which a tile prefetches while it works.
struct Lookahead {
  const float* next;
  int64_t stride;
};

inline float total_of(const Vector& v) {
  const auto half =
      __builtin_shufflevector(v, v, 0, 1, 2, 3) + __builtin_shufflevector(v, v, 4, 5, 6, 7);
  const auto quarter = half + __builtin_shufflevector(half, half, 2, 3, 0, 1);
  return quarter[0] + quarter[1];
}

inline float total_of(const WideVector& v) {
  const Vector half = __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7) +
                      __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15);
  return total_of(half);
}

template <class V, int Rows, int Outputs>
void dot_tile(const SkinnyGemm& args, int64_t top, int64_t first, Lookahead& ahead) {
  const int64_t depth = args.depth;
  const float* const left = args.left + top * depth;
  const float* const weights = args.weights + first * depth;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the attributes
  V sums[Rows * Outputs] = {};
  for (int64_t k = 0; k < depth; k += sizeof(V) / sizeof(float)) {
#pragma GCC unroll 4
    for (int j = 0; j < Outputs; ++j) prefetch_l2(ahead.next += ahead.stride);
#pragma GCC unroll 32
    for (int n = 0; n < Rows * Outputs; ++n) {
      sums[n] += reinterpret_cast<const Unaligned<V>*>(left + n / Outputs * depth + k)->vector *
                 reinterpret_cast<const Unaligned<V>*>(weights + n % Outputs * depth + k)->vector;
    }
  }
#pragma GCC unroll 32
  for (int n = 0; n < Rows * Outputs; ++n)
    args.store(top + n / Outputs, first + n % Outputs, total_of(sums[n]));
}

// All the rows, for a few outputs. The tiles share the prefetching of the next outputs' weights, so
// that memory is never idle.
template <class V, int Rows, int Outputs>
void dot_column(const SkinnyGemm& args, int64_t first) {
  const int64_t tiles = args.rows / Rows + args.rows % Rows / 2 + args.rows % Rows % 2;
  Lookahead ahead{args.weights + (first + Outputs) * args.depth,
                  divide_up(sizeof(V) / sizeof(float), tiles)};
  int64_t top = 0;
  for (; top + Rows <= args.rows; top += Rows) dot_tile<V, Rows, Outputs>(args, top, first, ahead);
  for (; top + 2 <= args.rows; top += 2) dot_tile<V, 2, Outputs>(args, top, first, ahead);
  if (top < args.rows) dot_tile<V, 1, Outputs>(args, top, first, ahead);
}

template <class V, int Rows>
void dot_columns(const SkinnyGemm& args, Interval outputs) {
  int64_t first = outputs.begin;
  for (; first + kOutputsOfATile <= outputs.end; first += kOutputsOfATile)
    dot_column<V, Rows, kOutputsOfATile>(args, first);
  for (; first < outputs.end; ++first) dot_column<V, Rows, 1>(args, first);
}

BRAID_AVX2 void dot_in_vectors(const SkinnyGemm& args, Interval outputs) {
  dot_columns<Vector, 3>(args, outputs);
}

BRAID_AVX512 void dot_in_wide_vectors(const SkinnyGemm& args, Interval outputs) {
  dot_columns<WideVector, 4>(args, outputs);
}

}  // namespace

bool supports_skinny_gemm(const GemmArgs& args) {
  const at::Tensor& left = args.left.values;
  return left.is_contiguous() && args.right.values.t().is_contiguous() && left.size(0) > 0 &&
         left.size(1) % kFloatsOfALine == 0;
}

void skinny_gemm(const GemmArgs& args) {
  const auto data_of = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.const_data_ptr<float>() : nullptr;
  };
  const at::Tensor& output = args.output;
  const SkinnyGemm skinny{data_of(args.left.values),
                          data_of(args.right.values),
                          output.data_ptr<float>(),
                          output.stride(0),
                          output.size(0),
                          args.left.values.size(1),
                          data_of(args.addend),
                          data_of(args.bias)};
  parallel_tasks(divide_up(output.size(1), kOutputsOfATask), [&]() -> Worker {
    return [&](int64_t task) {
      const Interval outputs{task * kOutputsOfATask,
                             std::min((task + 1) * kOutputsOfATask, output.size(1))};
      has_avx512() ? dot_in_wide_vectors(skinny, outputs) : dot_in_vectors(skinny, outputs);
    };
  });
}

}  // namespace braid::cpu
