#pragma once

#include <atomic>
#include <mutex>

#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/sharded_tensor.h"
#include "runtime/checkpoint/slice_finder.h"
#include "runtime/checkpoint/tensor_index.h"

namespace braid {

// Resharding loader: fills any part of a logical tensor from the stored slices that overlap it, and
// touches no other slice or file. Verifies checksums, and throws UnreadableFile.
class TensorReader {
 public:
  // `index` must outlive it.
  explicit TensorReader(const TensorIndex& index) : index_(index) {}

  // Checks every file's size and header. Call before allocating by the index's shapes, unless the
  // user's config confirms them. Open files also survive pruning by a live job.
  void open_all_files();

  // The target may be strided, on any device and of any dtype.
  void read(const std::string& name, const Shape& shape, const TensorSlice& target);
  void read(const ShardedTensors& tensors);

  int64_t bytes_read() const { return bytes_read_; }

 private:
  struct SliceRead {
    const StoredSlice* slice;
    std::vector<TensorSlice> targets;  // each within the slice
  };

  void plan(const StoredTensor& stored, const std::vector<TensorSlice>& targets,
            std::vector<SliceRead>& reads);
  void fill_new_rows(const StoredTensor& stored, const std::vector<TensorSlice>& targets);
  at::Tensor mean_row(const StoredTensor& stored, int64_t rows);
  void execute_all(const std::vector<SliceRead>& reads);
  void execute(const SliceRead& slice_read, at::Tensor& buffer);
  void fetch(const StoredSlice& slice, const at::Tensor& destination);
  std::shared_ptr<const SafetensorsFile> open(size_t file);

  const TensorIndex& index_;
  std::map<const StoredTensor*, SliceFinder> finders_;
  std::mutex mutex_;
  std::map<size_t, std::shared_ptr<const SafetensorsFile>> open_;
  std::atomic<int64_t> bytes_read_ = 0;
};

}  // namespace braid
