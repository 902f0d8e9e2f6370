#pragma once

#include <ATen/core/Tensor.h>

#include <initializer_list>

#include "kernels/fused/launch.h"
#include "kernels/kernels.h"
#include "utils/error.h"

// Launches fused kernels, which take raw pointers, on tensors. fused/lane.h defines the terms.
namespace braid {

// Null for an undefined tensor.
template <class T>
T* pointer(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  require(tensor.is_contiguous(), "a fused kernel needs contiguous tensors");
  if constexpr (std::is_same_v<T, fused::Element>) {
    return static_cast<T*>(tensor.data_ptr());
  } else {
    return tensor.data_ptr<T>();
  }
}

inline fused::Element* elements(const at::Tensor& tensor) {
  return pointer<fused::Element>(tensor);
}

// For a kernel that is told the stride of the tensor's rows.
inline fused::Element* strided_elements(const at::Tensor& tensor) {
  require(tensor.stride(-1) == 1, "a fused kernel needs contiguous rows");
  return static_cast<fused::Element*>(tensor.data_ptr());
}

inline int width_of(const at::Tensor& tensor) { return static_cast<int>(tensor.size(-1)); }
inline int64_t rows_of(const at::Tensor& tensor) { return tensor.numel() / tensor.size(-1); }

struct Grid {
  int64_t rows;           // one for each team
  int64_t width;          // columns, which a team's lanes share
  int64_t depth = 1;      // rows per strip, for kernels that give each team a strip
  int64_t group = width;  // a pack must not cross a multiple of this many columns
};

// `operands` are the tensors that the kernel holds as Elements. They share one dtype.
void launch(Kernels kernels, const fused::Kernel& kernel, Grid grid,
            std::initializer_list<at::Tensor> operands);

}  // namespace braid
