#pragma once

#include <cstdint>

// Braid's grouped wgrad GEMM, which accumulates in fp32. LibTorch's rounds its result to bfloat16.
namespace braid {

// For each group of rows, sums[group] += left^T x right. All are contiguous.
struct GroupedWgradArgs {
  static constexpr int kMultiple = 16;   // divides both widths
  static constexpr int kAlignment = 32;  // of the three matrices, in bytes

  const void* left;     // bfloat16 [rows, left_width]
  const void* right;    // bfloat16 [rows, right_width]
  float* sums;          // [groups, left_width, right_width]
  const int32_t* ends;  // [groups]
  int groups;
  int left_width;
  int right_width;
};

// One launch on LibTorch's current stream. It is deterministic.
void launch_grouped_wgrad(const GroupedWgradArgs& args);

}  // namespace braid
