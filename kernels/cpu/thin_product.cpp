#include "kernels/cpu/thin_product.h"

#include "kernels/cpu/panel.h"
#include "kernels/cpu/processor.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/vectors.h"
#include "utils/integers.h"

namespace braid::cpu {
namespace {

constexpr int64_t kFloatsOfALine = 16;
constexpr int kOutputsOfATile = 4;
constexpr int64_t kOutputsOfATask = 96;

struct ThinProduct {
  const float* left;     // [rows, depth]
  const float* weights;  // [outputs, depth]
  float* output;
  int64_t output_step;
  int64_t rows;
  int64_t depth;
  Matrix addend;
  const float* bias;

  void store(int64_t row, int64_t column, float sum) const {
    if (bias != nullptr) sum += bias[column];
    if (addend.data != nullptr) sum += *addend.at(row, column);
    output[row * output_step + column] = sum;
  }
};

// The weights that come next, which a tile asks for while it works.
struct Lookahead {
  const float* next;
  int64_t step;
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
void dot_tile(const ThinProduct& product, int64_t top, int64_t first, Lookahead& ahead) {
  const int64_t depth = product.depth;
  const float* const left = product.left + top * depth;
  const float* const weights = product.weights + first * depth;
  V sums[Rows * Outputs] =
      {};  // NOLINT(modernize-avoid-c-arrays): std::array would drop the attributes
  for (int64_t k = 0; k < depth; k += sizeof(V) / sizeof(float)) {
#pragma GCC unroll 4
    for (int j = 0; j < Outputs; ++j) fetch(ahead.next += ahead.step);
#pragma GCC unroll 32
    for (int n = 0; n < Rows * Outputs; ++n) {
      sums[n] += reinterpret_cast<const Unaligned<V>*>(left + n / Outputs * depth + k)->vector *
                 reinterpret_cast<const Unaligned<V>*>(weights + n % Outputs * depth + k)->vector;
    }
  }
#pragma GCC unroll 32
  for (int n = 0; n < Rows * Outputs; ++n)
    product.store(top + n / Outputs, first + n % Outputs, total_of(sums[n]));
}

// All the rows, for a few outputs. Their tiles share out the fetching of the next few's weights,
// so that the memory is never idle.
template <class V, int Rows, int Outputs>
void dot_column(const ThinProduct& product, int64_t first) {
  const int64_t tiles = product.rows / Rows + product.rows % Rows / 2 + product.rows % Rows % 2;
  Lookahead ahead{product.weights + (first + Outputs) * product.depth,
                  divide_up(sizeof(V) / sizeof(float), tiles)};
  int64_t top = 0;
  for (; top + Rows <= product.rows; top += Rows)
    dot_tile<V, Rows, Outputs>(product, top, first, ahead);
  for (; top + 2 <= product.rows; top += 2) dot_tile<V, 2, Outputs>(product, top, first, ahead);
  if (top < product.rows) dot_tile<V, 1, Outputs>(product, top, first, ahead);
}

template <class V, int Rows>
void dot_columns(const ThinProduct& product, Interval outputs) {
  int64_t first = outputs.begin;
  for (; first + kOutputsOfATile <= outputs.end; first += kOutputsOfATile)
    dot_column<V, Rows, kOutputsOfATile>(product, first);
  for (; first < outputs.end; ++first) dot_column<V, Rows, 1>(product, first);
}

BRAID_AVX2 void dot_in_vectors(const ThinProduct& product, Interval outputs) {
  dot_columns<Vector, 3>(product, outputs);
}

BRAID_AVX512 void dot_in_wide_vectors(const ThinProduct& product, Interval outputs) {
  dot_columns<WideVector, 4>(product, outputs);
}

}  // namespace

bool takes_thin_product(const Product& product) {
  const at::Tensor& left = product.left.values;
  return left.is_contiguous() && product.right.values.t().is_contiguous() && left.size(0) > 0 &&
         left.size(1) % kFloatsOfALine == 0;
}

void multiply_thin(const Product& product) {
  const auto data_of = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.const_data_ptr<float>() : nullptr;
  };
  const at::Tensor& output = product.output;
  const ThinProduct thin{data_of(product.left.values),
                         data_of(product.right.values),
                         output.data_ptr<float>(),
                         output.stride(0),
                         output.size(0),
                         product.left.values.size(1),
                         {data_of(product.addend), output.stride(0)},
                         data_of(product.bias)};
  share_tasks(divide_up(output.size(1), kOutputsOfATask), [&]() -> Worker {
    return [&](int64_t task) {
      const Interval outputs{task * kOutputsOfATask,
                             std::min((task + 1) * kOutputsOfATask, output.size(1))};
      has_avx512() ? dot_in_wide_vectors(thin, outputs) : dot_in_vectors(thin, outputs);
    };
  });
}

}  // namespace braid::cpu
