#include "kernels/cpu/matrix.h"

#include <c10/util/BFloat16.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/bf16.h"
#include "kernels/cpu/processor.h"
#include "kernels/cpu/vectors.h"

namespace braid::cpu {
namespace {

using c10::BFloat16;

constexpr int64_t kVector = 8;

void load(const float* place, Vector& v) { std::memcpy(&v, place, sizeof v); }
void store(float* place, const Vector& v) { std::memcpy(place, &v, sizeof v); }

void load(const BFloat16* place, Vector& v) { widen_bf16(place, &v); }
void store(BFloat16* place, const Vector& v) { narrow_to_bf16(&v, place); }

// Three rounds of shuffles, each of which swaps blocks twice as large as the one before.
template <class From, class To>
void transpose_8x8(const From* source, int64_t source_stride, To* target, int64_t target_stride) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the attributes
  Vector a[kVector];
  Vector b[kVector];
  // NOLINTEND(modernize-avoid-c-arrays)
#pragma GCC unroll 8
  for (int i = 0; i < kVector; ++i) load(source + i * source_stride, a[i]);
#pragma GCC unroll 4
  for (int i = 0; i < kVector; i += 2) {
    b[i] = __builtin_shufflevector(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    b[i + 1] = __builtin_shufflevector(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kVector; i += 2) {
    const int first = i / 4 * 4 + i % 4 / 2;
    a[i] = __builtin_shufflevector(b[first], b[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    a[i + 1] = __builtin_shufflevector(b[first], b[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    store(target + i * target_stride,
          __builtin_shufflevector(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11));
    store(target + (i + 4) * target_stride,
          __builtin_shufflevector(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15));
  }
}

// The target is row-major.
template <class From, class To>
BRAID_AVX2 void copy_in_vectors(Matrix source, int64_t rows, int64_t columns, Matrix target) {
  const auto from = [&](int64_t i, int64_t j) {
    return static_cast<const From*>(source.data) + i * source.row_stride + j * source.column_stride;
  };
  const auto to = [&](int64_t i, int64_t j) {
    return static_cast<To*>(target.data) + i * target.row_stride + j;
  };
  const int64_t whole_rows = source.is_row_major() ? rows : rows / kVector * kVector;
  const int64_t whole_columns = columns / kVector * kVector;
  if (source.is_row_major()) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < whole_columns; j += kVector) {
        Vector values;
        load(from(i, 0) + j, values);
        store(to(i, j), values);
      }
    }
  } else {
    for (int64_t j = 0; j < whole_columns; j += kVector) {
      for (int64_t i = 0; i < whole_rows; i += kVector) {
        // Two steps share a cache line, so each prefetches for half of the next eight columns.
        for (int64_t next = 0; next < kVector / 2; ++next)
          prefetch_l2(from(i, j + kVector + next + i % (2 * kVector) / 2));
        transpose_8x8(from(i, j), source.column_stride, to(i, j), target.row_stride);
      }
    }
  }
  for (int64_t i = whole_columns == columns ? whole_rows : 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j)
      *to(i, j) = static_cast<float>(*from(i, j));
  }
}

// Reads 8 columns of a panel's row, as floats or as pairs.
template <class From>
struct FloatWords {
  static constexpr int64_t kRows = 1;
  static constexpr int64_t kBytes = sizeof(From);

  static void read(const char* place, int64_t /*to_next_row*/, Vector& words) {
    load(reinterpret_cast<const From*>(place), words);
  }
};

struct PairWords {
  static constexpr int64_t kRows = 2;
  static constexpr int64_t kBytes = sizeof(BFloat16);

  // `to_next_row` is 0 for an odd last row.
  static void read(const char* place, int64_t to_next_row, Vector& words) {
    Vector low;
    Vector high{};
    load(reinterpret_cast<const BFloat16*>(place), low);
    if (to_next_row != 0) load(reinterpret_cast<const BFloat16*>(place + to_next_row), high);
    words = reinterpret_cast<Vector>(reinterpret_cast<FloatBits>(low) >> 16 |
                                     reinterpret_cast<FloatBits>(high));
  }
};

// For the last few columns of a row, past which there may be no memory.
template <class Reader>
void read_edge(const char* place, int64_t to_next_row, int64_t bytes, Vector& words) {
  std::array<char, 2 * sizeof(Vector)> padded{};
  std::memcpy(padded.data(), place, bytes);
  if (to_next_row != 0) std::memcpy(&padded[sizeof(Vector)], place + to_next_row, bytes);
  Reader::read(padded.data(), sizeof(Vector), words);
}

// One row of each panel.
template <class Reader>
void pack_line(const char* row, int64_t to_next_row, int64_t columns, float* line, Panels panels) {
  Vector words;
  for (; columns >= panels.width; columns -= panels.width, line += panels.stride) {
    for (int64_t j = 0; j < panels.width; j += kVector, row += kVector * Reader::kBytes) {
      Reader::read(row, to_next_row, words);
      store(line + j, words);
    }
  }
  for (int64_t j = 0; columns > 0 && j < panels.width; j += kVector) {
    const char* const place = row + j * Reader::kBytes;
    words = Vector{};
    if (j + kVector <= columns) {
      Reader::read(place, to_next_row, words);
    } else if (j < columns) {
      read_edge<Reader>(place, to_next_row, (columns - j) * Reader::kBytes, words);
    }
    store(line + j, words);
  }
}

// The source's rows are too far apart for the hardware to prefetch.
template <class Reader>
BRAID_AVX2 void pack_rows(Matrix source, int64_t rows, int64_t columns, Panels panels) {
  constexpr int64_t kRowsAhead = 8;
  const int64_t row_bytes = source.row_stride * Reader::kBytes;
  for (int64_t k = 0; k < rows; k += Reader::kRows) {
    const char* const row = source.at(k, 0);
    for (int64_t ahead = kRowsAhead; ahead < kRowsAhead + Reader::kRows; ++ahead) {
      for (int64_t byte = 0; byte < columns * Reader::kBytes; byte += kCacheLine)
        prefetch_l2(row + ahead * row_bytes + byte);
    }
    pack_line<Reader>(row, Reader::kRows > 1 && k + 1 < rows ? row_bytes : 0, columns,
                      panels.data + k / Reader::kRows * panels.width, panels);
  }
}

void pack_columns(Matrix source, int64_t rows, int64_t columns, const Panels& panels) {
  float* panel = panels.data;
  for (int64_t first = 0; first < columns; first += panels.width, panel += panels.stride) {
    const int64_t count = std::min(panels.width, columns - first);
    if (count < panels.width) std::fill_n(panel, rows * panels.width, 0.0F);
    copy_matrix(source.from(0, first), rows, count, {panel, panels.width});
  }
}

}  // namespace

void copy_matrix(Matrix source, int64_t rows, int64_t columns, Matrix target) {
  if (!target.is_row_major())
    return copy_matrix(source.transposed(), columns, rows, target.transposed());
  const auto from_float =
      target.is_bf16 ? copy_in_vectors<float, BFloat16> : copy_in_vectors<float, float>;
  const auto from_bf16 =
      target.is_bf16 ? copy_in_vectors<BFloat16, BFloat16> : copy_in_vectors<BFloat16, float>;
  (source.is_bf16 ? from_bf16 : from_float)(source, rows, columns, target);
}

void pack_panels(Matrix source, int64_t rows, int64_t columns, const Panels& panels) {
  if (panels.has_pairs) return pack_rows<PairWords>(source, rows, columns, panels);
  if (!source.is_row_major()) return pack_columns(source, rows, columns, panels);
  source.is_bf16 ? pack_rows<FloatWords<BFloat16>>(source, rows, columns, panels)
                 : pack_rows<FloatWords<float>>(source, rows, columns, panels);
}

}  // namespace braid::cpu
