#pragma once

#include "runtime/checkpoint/held_tensor.h"
#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/tensor_index.h"

namespace braid {

// Fills any part of a logical tensor from the stored slices that overlap it, and touches no other
// slice or file. It checks what it reads; all errors are UnreadableFiles.
class TensorReader {
 public:
  // `index` must outlive it.
  explicit TensorReader(const TensorIndex& index) : index_(index) {}

  // The targets may be strided, on any device and of any dtype.
  void read(const std::string& name, const Shape& shape, std::span<const TensorSlice> targets);
  void read(const HeldTensors& tensors);

  int64_t bytes_read() const { return bytes_read_; }

 private:
  const SafetensorsFile& open(size_t file);
  int64_t distribute(const StoredSlice& slice, std::span<const TensorSlice> targets);
  void fetch(const StoredSlice& slice, const at::Tensor& destination);
  at::Tensor fetch_to_buffer(const StoredSlice& slice);

  const TensorIndex& index_;
  std::map<size_t, SafetensorsFile> open_;
  at::Tensor buffer_;
  int64_t bytes_read_ = 0;
};

// Throws UnreadableFile unless the file is there, with the size and the header that it should have.
SafetensorsFile open_stored_file(const StoredFile& stored);

}  // namespace braid
