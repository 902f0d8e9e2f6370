#pragma once

#include "runtime/checkpoint/safetensors.h"
#include "runtime/hugging_face/tensor_names.h"

namespace braid {

struct TensorInFile {
  std::filesystem::path file;
  SafetensorsFile::LocatedTensor located;
};

// A range of its first dimension.
at::Tensor read_rows(const TensorInFile& tensor, Interval rows);

inline constexpr int64_t kMxfp4Block = 32;  // values that share a scale

// Reads a parameter from a tensor that stacks its experts, one expert at a time. With `scales`,
// `values` are MXFP4 blocks of the transposed matrices. The shapes must have been checked.
std::function<void(const TensorSlice&)> stacked_experts_reader(HubTensor tensor,
                                                               TensorInFile values,
                                                               std::optional<TensorInFile> scales);

}  // namespace braid
