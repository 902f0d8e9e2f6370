#pragma once

#include "tests/simulated_gpu/compute/compute.h"
#include "tests/simulated_gpu/device/report.h"

namespace simulated_gpu {

inline int64_t bytes_of(cudaDataType_t type) {
  static const std::map<cudaDataType_t, int64_t> sizes{
      {CUDA_R_8F_E4M3, 1}, {CUDA_R_8F_E5M2, 1}, {CUDA_R_8I, 1},  {CUDA_R_8U, 1},  {CUDA_R_16BF, 2},
      {CUDA_R_16F, 2},     {CUDA_R_32F, 4},     {CUDA_R_32I, 4}, {CUDA_R_64F, 8}, {CUDA_R_64I, 8}};
  if (!sizes.contains(type)) fail("cudaDataType ", type, " is not simulated");
  return sizes.at(type);
}

// Declares that `task` touches a view of device memory, and returns the same view of its backing.
inline View touch_view(Task& task, View view, bool writes) {
  int64_t elements = 1;
  for (size_t i = 0; i < view.sizes.size(); ++i) elements += (view.sizes[i] - 1) * view.strides[i];
  view.data = task.touch(view.data, elements * bytes_of(view.type), writes);
  return view;
}

}  // namespace simulated_gpu
