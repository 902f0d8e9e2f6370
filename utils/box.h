#pragma once

#include <vector>

#include "utils/integers.h"

namespace braid {

using Shape = std::vector<int64_t>;

// Of a row-major tensor, in elements.
Shape strides_of(const Shape& shape);

// `shape` with its last dimension replaced.
inline Shape with_width(std::span<const int64_t> shape, int64_t width) {
  Shape changed(shape.begin(), shape.end());
  changed.back() = width;
  return changed;
}

// "[768, 3072]".
std::string shape_text(const Shape& shape);

// An N-dimensional slice of a tensor: a range in each dimension. With none, it is a scalar.
struct Box {
  std::vector<Interval> sides;

  static Box whole(const Shape& shape);

  Shape start() const;
  Shape shape() const;
  int64_t volume() const { return product(shape()); }

  // Its volume is 0 if they are disjoint.
  Box intersect(const Box& other) const;

  // Where its first element lies, in a tensor that has these strides.
  int64_t offset(const Shape& strides) const;

  bool operator==(const Box&) const = default;
};

// The boxes that cover a range of the flattened tensor, in order. A matrix needs at most three: a
// partial row, whole rows, and another partial row.
std::vector<Box> boxes_of(Interval flat, const Shape& shape);

// Splits a flat range into parts of at most `most` elements, between rows unless a row is longer.
std::vector<Interval> cut_between_rows(Interval flat, const Shape& shape, int64_t most);

}  // namespace braid
