#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <utility>

namespace braid {

// One rank's scratch memory, as in Megatron-LM: a flat allocation per (name, dtype) that only
// grows, so that after the first step no scratch is allocated and no address changes.
class GlobalMemoryBuffer {
 public:
  explicit GlobalMemoryBuffer(at::Device device) : device_(device) {}

  // An uninitialised view of the allocation's front. Results of one name and dtype alias.
  at::Tensor get_tensor(at::IntArrayRef shape, at::ScalarType dtype, const std::string& name);

 private:
  at::Device device_;
  std::map<std::pair<std::string, at::ScalarType>, at::Tensor> allocations_;
};

}  // namespace braid
