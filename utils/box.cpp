#include "utils/box.h"

namespace braid {

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return strides;
}

std::string shape_text(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(std::to_string(size));
  return concat('[', join(sizes, ", "), ']');
}

Box Box::whole(const Shape& shape) {
  Box box;
  for (const int64_t size : shape) box.sides.push_back({0, size});
  return box;
}

Shape Box::start() const {
  Shape corner;
  for (const Interval side : sides) corner.push_back(side.begin);
  return corner;
}

Shape Box::shape() const {
  Shape sizes;
  for (const Interval side : sides) sizes.push_back(std::max<int64_t>(side.size(), 0));
  return sizes;
}

Box Box::intersect(const Box& other) const {
  Box both = *this;
  for (size_t i = 0; i < sides.size(); ++i) both.sides[i] = sides[i].intersect(other.sides.at(i));
  return both;
}

int64_t Box::offset(const Shape& strides) const {
  const Shape corner = start();
  return std::inner_product(corner.begin(), corner.end(), strides.begin(), int64_t{0});
}

std::vector<Box> boxes_of(Interval flat, const Shape& shape) {
  const Shape strides = strides_of(shape);
  std::vector<Box> boxes;
  for (int64_t at = flat.begin; at < flat.end; at += boxes.back().volume()) {
    // The box runs along the outermost dimension in which a whole index starts at `at` and fits.
    Box box = Box::whole(shape);
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t index = at / strides[i] % shape[i];
      const int64_t fitting = at % strides[i] == 0 ? (flat.end - at) / strides[i] : 0;
      box.sides[i] = {index, std::min(index + std::max<int64_t>(fitting, 1), shape[i])};
      if (fitting > 0) break;
    }
    boxes.push_back(box);
  }
  return boxes;
}

std::vector<Interval> cut_between_rows(Interval flat, const Shape& shape, int64_t most) {
  if (flat.empty()) return {};
  const Shape strides = strides_of(shape);
  const auto row = std::ranges::find_if(strides, [&](int64_t stride) { return stride <= most; });
  const int64_t length = row != strides.end() ? most / *row * *row : most;
  std::vector<Interval> parts;
  for (int64_t at = flat.begin / length * length; at < flat.end; at += length) {
    parts.push_back(flat.intersect({at, at + length}));
  }
  return parts;
}

}  // namespace braid
