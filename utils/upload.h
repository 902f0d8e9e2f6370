#pragma once

#include <ATen/ops/empty.h>

#include <algorithm>
#include <vector>

namespace braid {

// An asynchronous host-to-device copy, through pinned memory.
template <class Number>
at::Tensor upload(const std::vector<Number>& numbers, at::Device device) {
  const at::Tensor staged =
      at::empty({std::ssize(numbers)}, at::dtype<Number>().pinned_memory(device.is_cuda()));
  std::ranges::copy(numbers, staged.template data_ptr<Number>());
  return staged.to(device, staged.scalar_type(), /*non_blocking=*/true);
}

}  // namespace braid
