#pragma once

#include <vector>

#include "runtime/checkpoint/tensor_index.h"

namespace braid {

// An interval index over the rows of a stored tensor's slices. A stack of experts has thousands of
// slices and is read in as many parts, so comparing all pairs would take quadratic time.
class SliceFinder {
 public:
  // `tensor` must outlive it.
  explicit SliceFinder(const StoredTensor& tensor);

  // The places, among the tensor's slices, of those that share an element with `box`.
  std::vector<size_t> overlapping(const Box& box) const;

 private:
  struct Entry {
    size_t index;
    const Box* box;
    int64_t max_end;  // the furthest end of the rows of this and all earlier entries
  };

  std::vector<Entry> entries_;  // by their first rows
};

}  // namespace braid
