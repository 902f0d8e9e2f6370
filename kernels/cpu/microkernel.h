#pragma once

#include <cstdint>

#include "kernels/cpu/processor.h"

// The register-blocked inner loop of the CPU's GEMM and attention, as in BLIS. It works on 32-bit
// words: floats, or VNNI pairs of bfloat16.
namespace braid::cpu {

// A tile's sums take 12 of AVX2's 16 registers, and 24 of AVX-512's 32.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kMaxTileColumns = 64;

// The left operand is packed in bands of this many rows. It is a column-major one's stride.
inline constexpr int64_t kBandRows = 8 * kTileRows;

// The columns of a tile are a multiple of this.
inline constexpr int64_t kColumnStep = 16;

// Cache lines that a microkernel prefetches into L2 while it works, a few at a time.
struct Lookahead {
  const char* run = nullptr;  // of consecutive bytes
  int64_t run_bytes = 0;
  int64_t stride = 0;
  int64_t runs = 0;
  int64_t offset = 0;

  void prefetch_next() {
    if (runs == 0) return;
    prefetch_l2(run + offset);
    offset += kCacheLine;
    if (offset >= run_bytes) *this = {run + stride, run_bytes, stride, runs - 1};
  }
};

// output = left x right + addend, for at most Microkernel::columns columns.
struct Tile {
  int64_t rows;  // even; they run kTileRows at a time
  int64_t columns;
  int64_t depth;
  const float* left;
  int64_t left_row_stride;  // 1: it is column-major
  const float* right;       // its row stride is Microkernel::columns; 64-byte aligned
  float* output;
  int64_t output_stride;
  const float* addend = nullptr;  // may be the output
  int64_t addend_stride = 0;
};

// It sums in order of K, so those that take floats all give the same bits.
struct Microkernel {
  int64_t columns;
  bool takes_pairs;
  void (*run)(const Tile&, Lookahead&);
};

// Each needs its instructions; see processor.h.
Microkernel avx2_microkernel();
Microkernel avx512_microkernel();
Microkernel avx512_bf16_microkernel();

// The widest of the first two that this processor has.
Microkernel float_microkernel();

}  // namespace braid::cpu
