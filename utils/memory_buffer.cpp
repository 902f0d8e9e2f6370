#include "utils/memory_buffer.h"

#include <ATen/ops/empty.h>

#include "utils/integers.h"

namespace braid {

at::Tensor GlobalMemoryBuffer::get_tensor(at::IntArrayRef shape, at::ScalarType dtype,
                                          const std::string& name) {
  const int64_t elements = product(shape);
  at::Tensor& allocation = allocations_[{name, dtype}];
  if (!allocation.defined() || allocation.numel() < elements) {
    allocation.reset();  // so that the old and the new never exist together
    allocation = at::empty({elements}, at::TensorOptions(device_).dtype(dtype));
  }
  return allocation.narrow(0, 0, elements).view(shape);
}

}  // namespace braid
