#pragma once

#include "runtime/hugging_face/stacked_experts.h"

// DeepSeek's block-scaled FP8 weights: a matrix NAME in E4M3, each block of which is multiplied by
// its element of NAME_scale_inv. Blocks at the edges may be partial.
namespace braid {

inline constexpr const char* kBlockScalesSuffix = "_scale_inv";

using BlockSize = std::array<int64_t, 2>;

// Of a quantization_config. Absent unless its method is this one.
std::optional<BlockSize> fp8_block_size(const Json& quantization);

// One of the matrices that make up a parameter.
struct StoredMatrix {
  Box box;
  bool transposed;
  TensorInFile values;
  std::optional<TensorInFile> scales;  // absent: it is not quantized
};

// Reads a parameter, and of its files only the rows that a slice needs. The matrices are in the
// order of their rows, and their shapes must have been checked.
std::function<void(const TensorSlice&)> block_fp8_reader(std::vector<StoredMatrix> matrices,
                                                         BlockSize block);

}  // namespace braid
