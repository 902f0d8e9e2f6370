#include "parallel/placement.h"

#include <utility>

#include "utils/partition.h"

namespace braid {
namespace {

int64_t total_size(const std::vector<Interval>& slices) {
  int64_t size = 0;
  for (const Interval slice : slices) size += slice.size();
  return size;
}

}  // namespace

Placement Placement::replicated(std::string name, std::vector<int64_t> shape, Initial initial) {
  return {.name = std::move(name),
          .shape = std::move(shape),
          .initial = initial,
          .copied_over = {Axis::tensor}};
}

Placement Placement::split(std::string name, std::vector<int64_t> shape, Initial initial,
                           int dimension, const std::vector<int64_t>& sections, Share tensor) {
  Placement placement{std::move(name), std::move(shape), initial, dimension};
  int64_t start = 0;
  for (const int64_t section : sections) {
    const Interval part = uniform_part(section, tensor.count, tensor.index);
    placement.slices.push_back({start + part.begin, start + part.end});
    start += section;
  }
  require(start == placement.shape.at(dimension), placement.name, "'s sections do not fill it");
  return placement;
}

Placement Placement::tied() const {
  Placement placement = *this;
  placement.copied_over.push_back(Axis::ends);
  placement.summed_over.push_back(Axis::ends);
  return placement;
}

bool Placement::has_unsummed_copies() const {
  return std::ranges::count(copied_over, Axis::tensor) >
         std::ranges::count(summed_over, Axis::tensor);
}

Placement Placement::summed_over_tensor() const {
  Placement placement = *this;
  std::erase(placement.summed_over, Axis::tensor);
  placement.summed_over.push_back(Axis::tensor);
  return placement;
}

std::vector<int64_t> Placement::local_shape() const {
  require(padding == 0 || split_dimension == 0, name, " is padded in an inner dimension");
  std::vector<int64_t> local = shape;
  if (!slices.empty()) local.at(split_dimension) = total_size(slices) + padding;
  return local;
}

int64_t Placement::held_elements() const {
  if (slices.empty()) return product(shape);
  return product(shape) / shape.at(split_dimension) * total_size(slices);
}

std::vector<Tile> Placement::tiles(Interval local) const {
  const Shape strides = strides_of(local_shape());
  std::vector<Tile> found;
  for (const Box& box : boxes_of(local.intersect({0, held_elements()}), local_shape())) {
    if (slices.empty()) found.push_back({box, box.offset(strides), strides});
    int64_t start = 0;
    for (const Interval slice : slices) {
      Box part = box;
      Interval& side = part.sides[split_dimension];
      side = side.intersect({start, start + slice.size()});
      const int64_t offset = part.offset(strides);
      side = {side.begin - start + slice.begin, side.end - start + slice.begin};
      if (!side.empty()) found.push_back({part, offset, strides});
      start += slice.size();
    }
  }
  return found;
}

std::vector<Tile> Placement::tiles(Interval local, int64_t most) const {
  std::vector<Tile> found;
  for (const Interval part : cut_between_rows(local, local_shape(), most)) {
    std::ranges::move(tiles(part), std::back_inserter(found));
  }
  return found;
}

}  // namespace braid
