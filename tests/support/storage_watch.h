#pragma once

#include <ATen/core/Tensor.h>

namespace braid::test {

// Tells whether a tensor's memory still exists, without keeping it.
class StorageWatch {
 public:
  explicit StorageWatch(const at::Tensor& tensor)
      : storage_(tensor.storage().getWeakStorageImpl()) {}
  bool is_alive() const { return !storage_.expired(); }

 private:
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
};

}  // namespace braid::test
